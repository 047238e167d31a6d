#include <grp.h>
#include <pwd.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>

#include <csignal>
#include <filesystem>

#include "cli/fleet/commands.h"
#include "cli/run.h"
#include "common/text.h"
#include "daemon/client.h"
#include "daemon/fleet.h"
#include "io/file.h"
#include "launcher/provision.h"
#include "launcher/proxy_advice.h"

namespace ng {
namespace {

std::optional<uint32_t> as_id(const std::string& text) {
  const auto number = parse_number(text);
  return number && *number < UINT32_MAX ? std::optional<uint32_t>(*number) : std::nullopt;
}

Account worker_account(std::string name) {
  if (name.empty()) name = getpwnam("namegate") ? "namegate" : "nobody";
  const auto number = as_id(name);
  const passwd* user = number ? getpwuid(*number) : getpwnam(name.c_str());
  if (!user && !number) throw Error("there is no user \"{}\"; give --worker-user a name or a uid", printable(name));
  const Account account = user ? Account{user->pw_uid, user->pw_gid} : Account{*number, *number};
  if (account.user == 0) throw Error("workers read hostile bytes, so they cannot be root; name another --worker-user");
  return account;
}

std::optional<gid_t> socket_group(const std::string& name) {
  if (name.empty()) return std::nullopt;
  if (const group* found = getgrnam(name.c_str())) return found->gr_gid;
  if (const auto number = as_id(name)) return number;
  throw Error("there is no group \"{}\"; give --group one in /etc/group, or a gid", printable(name));
}

size_t worker_count(const std::string& text) {
  cpu_set_t cores;
  const size_t usable = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : bound::kWorkers;
  const uint64_t count = text.empty() ? std::min(usable, bound::kWorkers) : parse_number(text).value_or(0);
  if (count == 0 || count > bound::kWorkers) throw Error("--workers takes a number from 1 to {}", bound::kWorkers);
  return count;
}

// sd_notify(3), without the library.
void tell_systemd(std::string_view news) {
  const char* path = getenv("NOTIFY_SOCKET");
  if (!path) return;
  sockaddr_un address = api::UnixAddress(path).address;
  if (address.sun_path[0] == '@') address.sun_path[0] = '\0';
  const Fd socket(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sendto(socket.get(), news.begin(), news.size(), MSG_NOSIGNAL, reinterpret_cast<sockaddr*>(&address),
         offsetof(sockaddr_un, sun_path) + std::strlen(path));
}

// Readable once the daemon is asked to stop.
Fd prepare_process() {
  umask(022);
  prctl(PR_SET_DUMPABLE, 0);
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  for (const int number : {SIGPIPE, SIGHUP}) std::signal(number, SIG_IGN);
  std::signal(SIGCHLD, SIG_DFL);
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGINT, SIGTERM}) sigaddset(&signals, number);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  return Fd(must(signalfd(-1, &signals, SFD_CLOEXEC), "watch for signals"));
}

class Serve final : public Command {
 public:
  Usage usage() override {
    std::vector<Option> options{
        {"--socket", &socket_, "PATH", fmt::format("Where the API listens (default: {})", socket_)},
        {"--state-dir", &fleet_.state_directory, "DIR",
         "Where gates outlast the daemon (default: /run/namegate/state)"},
        {"--secrets-dir", &fleet_.secrets_directory, "DIR", "Where the values of pods' secrets are, one to a file"},
        {"--group", &group_, "NAME", "Let this group use the API, as well as root"},
        {"--log", &fleet_.pool.log, "FILE", "Append every verdict to FILE as JSON lines"},
        {"--tenant", &fleet_.tenants, "NAME=ADDRESS", "Reserve an egress address for a tenant's sandboxes"},
        {"--workers", &workers_, "N",
         "How many processes run gates; a tenant gets up to as many of its own (default: one for each core)"},
        {"--worker-user", &worker_user_, "NAME", "Whom they run as (default: namegate if it exists, or nobody)"},
    };
    std::ranges::move(host_options(fleet_.pool.host), std::back_inserter(options));
    std::erase_if(options, [](const Option& option) { return option.name == "--secret-from"; });
    return {"serve", "Gate many containers and virtual machines, through an API",
            "sudo namegate serve --tenant acme=203.0.113.7 --log /var/log/namegate.jsonl", std::move(options)};
  }

  int run() override {
    fleet_.pool.host.attached = true;
    if (geteuid() != 0) throw Error("`serve` needs root; use sudo, or `namegate run` for one command");
    fleet_.pool.workers = worker_count(workers_);
    fleet_.pool.account = worker_account(worker_user_);
    const Fd stop = prepare_process();
    std::error_code ignored;
    std::filesystem::create_directories(std::filesystem::path(socket_).parent_path(), ignored);

    // Clients that come while the gates are being opened wait in the backlog.
    Loop loop;
    std::optional<api::Server> server;
    server.emplace(loop, socket_, socket_group(group_));
    Fleet fleet(loop, fleet_);
    server->start([&](const api::Call& call) { fleet.on_call(call); });
    if (!fleet_.pool.host.upstream_proxy.empty())
      std::ranges::for_each(proxy_notices(fleet_.pool.host, own_variables()), say);
    say(fmt::format("serving {} (workers: {}, sandboxes: {})", socket_, fleet_.pool.workers, fleet.size()));
    tell_systemd("READY=1");

    bool stopping = false;
    const Watch watch(loop, stop.get(), EPOLLIN, [&](uint32_t) { stopping = true; });
    while (!stopping) loop.turn();
    tell_systemd("STOPPING=1");
    server.reset();
    fleet.stop();
    _exit(0);  // minted secrets are left to the next daemon, as after a crash
  }

 private:
  std::string socket_{api::kDefaultSocket};
  std::string group_;
  std::string workers_;
  std::string worker_user_;
  Fleet::Options fleet_{.state_directory = std::string(kDefaultStateDirectory)};
};

}  // namespace

std::unique_ptr<Command> serve_command() { return std::make_unique<Serve>(); }

}  // namespace ng
