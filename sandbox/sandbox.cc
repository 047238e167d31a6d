#include "sandbox/sandbox.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <optional>

#include "sandbox/builder.h"
#include "sandbox/job.h"
#include "sandbox/namespaces.h"
#include "sandbox/programs/report.h"
#include "sandbox/side_doors.h"

namespace ng {
namespace {

// fork, into the gate's namespaces.
pid_t clone_builder() {
  constexpr unsigned long kFlags = CLONE_NEWUSER | CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWPID | SIGCHLD;
  const long child = syscall(SYS_clone, kFlags, 0, 0, 0, 0);
  if (child < 0) throw namespace_error(errno);
  return static_cast<pid_t>(child);
}

}  // namespace

std::string SandboxSpec::variable(const std::string& name) const {
  const std::string start = name + "=";
  for (const std::string& entry : environment) {
    if (entry.starts_with(start)) return entry.substr(start.size());
  }
  return "";
}

struct Sandbox::State {
  ~State() { end(); }

  // Returns once every process of the sandbox is gone, with the first one's status.
  int end() {
    int status = W_EXITCODE(kSetUpFailed, 0);
    if (init > 0) {
      kill(init, SIGKILL);
      waitpid(std::exchange(init, 0), &status, 0);
    }
    job.reset();
    return shell_status(status);
  }

  void on_report() {
    InitReport report{};
    const bool heard = recv(channel.get(), &report, sizeof report, 0) == sizeof report;
    if (heard && report.kind == InitReport::kStopped) return job->on_command_stopped(report.value, report.seen);
    if (heard && report.kind == InitReport::kTerminalSignal) return job->on_terminal_signal(report.value);
    watch.reset();
    job.reset();
    std::exchange(on_exit, nullptr)(heard ? shell_status(report.value) : end());
  }

  std::optional<DaemonFolders> daemon_folders;
  std::vector<std::string> open_sockets;
  std::vector<std::string> exposed_engines;
  bool alone = Job::launcher_is_alone();
  pid_t init = 0;
  Channel channel;
  SandboxHandles handles;
  std::optional<Job> job;
  std::optional<Watch> watch;
  std::function<void(int)> on_exit;
};

Sandbox::Sandbox(const SandboxSpec& spec) : state_(std::make_unique<State>()) {
  if (spec.command.empty()) throw Error("there is no command to run; put one after --");
  check_for_loops(spec.publish, spec.host_ports);
  Root root(spec.places);
  state_->daemon_folders.emplace(spec, root);
  SandboxPlan plan{spec, plan_view(spec, std::move(root)), state_->alone, open_doors(spec.publish, "--publish")};
  Channel published;
  if (!spec.publish.empty()) {
    auto [for_worker, for_init] = Channel::pair();
    published = std::move(for_worker);
    must(fcntl(published.get(), F_SETFL, O_NONBLOCK), "set up --publish");
    plan.to_worker = for_init.release();
  }

  auto [to_builder, to_launcher] = Channel::pair();
  state_->init = clone_builder();
  if (state_->init == 0) {
    to_builder = {};
    build_sandbox(plan, to_launcher);
  }
  to_launcher = {};
  state_->channel = std::move(to_builder);
  write_id_maps(state_->channel);
  if (spec.places.empty()) state_->open_sockets = ng::open_sockets(spec, plan.view);  // while the builder works
  state_->exposed_engines = ng::exposed_engines(spec, plan.view);
  state_->handles = await_sandbox(plan, state_->channel);
  state_->handles.sockets.published = published.release();
}

Sandbox::~Sandbox() = default;

const std::vector<std::string>& Sandbox::open_sockets() const { return state_->open_sockets; }
const std::vector<std::string>& Sandbox::exposed_engines() const { return state_->exposed_engines; }

GateSockets Sandbox::take_sockets() { return std::move(state_->handles.sockets); }

std::vector<Fd> Sandbox::take_copies() { return std::move(state_->handles.copies); }
std::map<std::string, Fd> Sandbox::take_mirrors() { return std::move(state_->handles.mirrors); }

Fd Sandbox::end() const {
  return Fd(static_cast<int>(must(syscall(SYS_pidfd_open, state_->init, 0), "watch the sandbox's first process")));
}

uint64_t Sandbox::network() const {
  struct stat status{};
  fstat(state_->handles.network.get(), &status);
  return status.st_ino;
}

void Sandbox::start(Loop& loop, std::function<void(int status)> on_exit) {
  State& state = *state_;
  state.on_exit = std::move(on_exit);
  state.job.emplace(loop, state.handles.command, state.alone ? state.handles.command : state.init, state.alone);
  state.watch.emplace(loop, state.channel.get(), EPOLLIN, [&state](uint32_t) { state.on_report(); });
  leave_standard_streams();
  state.channel.tell();
}

}  // namespace ng
