#include "launcher/login/keeper.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/inotify.h>
#include <sys/wait.h>

#include <thread>

#include "common/error.h"
#include "common/socket.h"
#include "io/file.h"
#include "io/path.h"
#include "launcher/detach.h"
#include "launcher/login/placeholders.h"
#include "launcher/login/refresher.h"
#include "launcher/login/store.h"
#include "launcher/secret_source.h"
#include "sandbox/channel.h"
#include "sandbox/root.h"

namespace ng {
namespace {

// Until the worker is gone. What it has asked for by then, and is not begun, nobody needs.
void serve_refreshes(Refresher& refresher, const std::string& file, int worker) {
  // Two runs may share their file of placeholders, so one's client can learn of the other's refresh at once. The
  // rounds are for where this fails or sees nothing, as on NFS.
  const Fd changes(inotify_init1(IN_NONBLOCK | IN_CLOEXEC));
  inotify_add_watch(changes.get(), parent_of(real_path(file)).c_str(), IN_MOVED_TO | IN_CLOSE_WRITE);
  std::string order(bound::kRefreshMessageBytes, '\0');
  const auto tell = [&](const RefreshResult& result) { send_with_fds(worker, to_datagram(result), {}); };
  for (;;) {
    if (refresher.follow_file()) tell({refresher.access_token()});
    std::array<pollfd, 2> watched{{{worker, POLLIN}, {changes.get(), POLLIN}}};
    poll(watched.data(), watched.size(), milliseconds(bound::kLoginFileRound).count());
    if (watched[1].revents != 0) std::ignore = read(changes.get(), order.data(), order.size());
    if (watched[0].revents == 0) continue;
    std::vector<Fd> fds;
    const ssize_t size = receive_with_fds(worker, order.data(), order.size(), fds);
    if ((watched[0].revents & POLLHUP) != 0 || size <= 0 || fds.size() != 1) return;
    tell(refresher.refresh(from_datagram<RefreshOrder>(std::string_view(order).substr(0, size)), std::move(fds[0])));
  }
}

}  // namespace

LoginKeeper::LoginKeeper(const Login& login, const std::string& seed, const std::vector<std::string>& upstream_ca)
    : login_(login) {
  if (!login.token_url.empty()) {
    const auto url = Link::parse(login.token_url);
    if (!url || !url->tls) throw Error("the login's token URL must be an https URL, not {}", login.token_url);
    token_url_ = *url;
  }
  const std::string real = LoginStore(login).read();
  tokens_ = tokens_in(login, real);
  check_secret_value(login.secret, tokens_.access);
  placeholders_ = login_placeholders(login, tokens_, seed);
  secret_ = {login.secret, placeholders_.access, tokens_.access};
  sandboxes_ = file_of_placeholders(login, real, placeholders_);
  for (const std::string& token : {tokens_.access, tokens_.refresh, tokens_.id}) {
    if (token.empty() || sandboxes_.find(token) == std::string::npos) continue;
    throw Error("the sandbox's copy of {} would hold a real token; take its field out of `keep`", login.path);
  }

  auto [to_keeper, to_worker] = Channel::pair();
  pid_ = must(fork(), "start the process that keeps the login");
  if (pid_ > 0) {
    socket_ = to_keeper.release();
    return;
  }
  try {
    detach("namegate-login", {to_worker.get()});
    Refresher refresher(login, token_url_, tokens_, placeholders_, upstream_ca);
    serve_refreshes(refresher, login.path, to_worker.get());
  } catch (const std::exception&) {
    _exit(1);  // the worker says that it has gone
  }
  _exit(0);
}

// If this is a container's first process, its end would be the keeper's too.
LoginKeeper::~LoginKeeper() {
  shutdown(socket_.get(), SHUT_RDWR);
  const Time deadline = Clock::now() + bound::kLastRefreshWait;
  while (waitpid(pid_, nullptr, WNOHANG) == 0 && Clock::now() < deadline) std::this_thread::sleep_for(1ms);
}

LoginSetup LoginKeeper::setup() const {
  return {login_.secret, token_url_, placeholders_.refresh,
          Fd(must(fcntl(socket_.get(), F_DUPFD_CLOEXEC, 3), "pass the login on"))};
}

// Hiding the file would not do: a mount on it is gone once it has been replaced.
void check_out_of_sight(const std::string& path, const SandboxSpec& spec) {
  const Root root(spec.places);
  const std::vector<std::string> steps = steps_to(path);
  const auto can_be_replaced = [&](const std::string& step) { return root.is_writable(parent_of(step)); };
  if (!root.shows(steps.back()) && std::ranges::none_of(steps, can_be_replaced)) return;
  throw Error(
      "the sandbox would have the folder of your login, {}; start in another folder, and give --expose or --write only "
      "the parts of it that are needed",
      path);
}

}  // namespace ng
