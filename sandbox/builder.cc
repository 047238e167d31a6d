#include "sandbox/builder.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include <climits>
#include <csignal>
#include <future>

#include "common/socket.h"
#include "common/text.h"
#include "io/c_strings.h"
#include "io/file.h"
#include "sandbox/confine.h"
#include "sandbox/gate_sockets.h"
#include "sandbox/links.h"
#include "sandbox/mounts.h"
#include "sandbox/namespaces.h"
#include "sandbox/path_locks.h"

namespace ng {
namespace {

[[noreturn]] void give_up(int status, std::string_view why) {
  say(why);
  _exit(status);
}

// execvp also says EACCES when it found nothing but could not search one of the folders.
bool is_on_path(const std::string& program) {
  const char* path = getenv("PATH");
  return std::ranges::any_of(split(path ? path : "/bin:/usr/bin", ':'), [&](std::string_view folder) {
    return access(fmt::format("{}/{}", folder.empty() ? "." : folder, program).c_str(), F_OK) == 0;
  });
}

[[noreturn]] void execute(const SandboxSpec& spec) {
  std::vector<char*> environment = c_strings(spec.environment);
  environ = environment.data();
  const std::string& program = spec.command.front();
  execvp(program.c_str(), c_strings(spec.command).data());
  const int error = errno;
  const bool searched = program.find('/') == std::string::npos;
  if (searched ? program.empty() || !is_on_path(program) : error == ENOENT) {
    if (program.find_first_of(" =") != std::string::npos && access(program.c_str(), F_OK) != 0) {
      give_up(127, printable(program) + ": command not found; no shell reads it, so write `-- sh -c '...'`");
    }
    if (searched) give_up(127, printable(program) + ": command not found");
  }
  give_up(error == ENOENT ? 127 : 126, fmt::format("cannot run {}: {}", printable(program), std::strerror(error)));
}

// The user namespace made here has no power over the gate or the mounts, which belong to its parent.
[[noreturn]] void become_command(const SandboxPlan& plan, const std::string& directory, const Channel& init) {
  try {
    if (plan.command_leads) setpgid(0, 0);
    const bool is_isolated = plan.view.is_isolated();
    if (unshare(CLONE_NEWUSER | CLONE_NEWNET | (is_isolated ? CLONE_NEWIPC : 0)) != 0) throw namespace_error(errno);
    const Fd network = own_network();
    // The credentials of a socket pair give the launcher this process's id as it is outside.
    init.tell({network.get(), Channel::pair().first.get()});
    const Fd listener = confine_command(is_isolated, plan.view.root.protects_kernel);
    ask_for_id_maps(init);  // answered once the mounts are made
    return_to_view(plan.view);
    reenter_working_directory(plan.view, directory);
    // Root may mount things of its own. The kernel locks what it inherits.
    if (geteuid() == 0 && unshare(CLONE_NEWNS) != 0) throw namespace_error(errno);
    must(close_range(3, ~0U, CLOSE_RANGE_CLOEXEC), "close inherited descriptors");
    init.tell(listener ? std::vector{listener.get()} : std::vector<int>{});
    init.await();
  } catch (const std::exception& error) {
    init.fail(error.what());
    _exit(kSetUpFailed);
  }
  execute(plan.spec);
}

[[noreturn]] void become_init(const Fd& program, pid_t command, const std::vector<int>& fds, const SandboxPlan& plan) {
  std::vector<std::string> arguments{"namegate-init", std::to_string(command)};
  close_range(0, ~0U, CLOSE_RANGE_CLOEXEC);
  const auto pass = [&](int fd) {
    fcntl(fd, F_SETFD, 0);
    arguments.push_back(std::to_string(fd));
  };
  for (const int fd : fds) pass(fd);
  for (const auto& [listener, port] : plan.published) {
    pass(listener.get());
    arguments.push_back(std::to_string(port));
  }
  fexecve(program.get(), c_strings(arguments).data(), c_strings({}).data());
  give_up(kSetUpFailed, fmt::format("cannot start the sandbox's first process: {}", std::strerror(errno)));
}

}  // namespace

void build_sandbox(const SandboxPlan& plan, const Channel& launcher) try {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  setpgid(0, 0);  // out of reach of the command's kill(0, ...) lies everything that stays in the launcher's group
  ask_for_id_maps(launcher);
  // The mounts are slaves of the host's already, and end as such; the detour makes unbindable ones bindable.
  // These are the first calls to need a capability, which AppArmor may have withheld.
  for (const unsigned long propagation : {MS_SHARED, MS_SLAVE}) {
    if (mount(nullptr, "/", nullptr, MS_REC | propagation, nullptr) != 0) throw namespace_error(errno);
  }

  std::string directory(PATH_MAX, '\0');
  directory.resize(must(readlink("/proc/self/cwd", directory.data(), directory.size()), "find the working directory"));
  auto [to_command, to_init] = Channel::pair();
  const pid_t command = must(fork(), "start the command's process");
  if (command == 0) become_command(plan, directory, to_init);
  to_init = {};
  signal(SIGCHLD, SIG_DFL);

  // Ordered so that the two processes work side by side.
  const Fd gate = own_network();
  const bool is_isolated = plan.view.is_isolated();
  std::future<std::vector<Fd>> staged;
  if (is_isolated)
    staged = std::async(std::launch::async | std::launch::deferred, stage_root, std::cref(plan.view.root));
  MountedView mounted = is_isolated ? MountedView() : mount_view(plan.view);
  prepare_gate();
  send_sockets(launcher, open_gate_sockets());
  const std::vector<Fd> from_command = to_command.await();
  const auto let_command_go_on = [&] {
    lock_paths(plan.view);
    write_id_maps(to_command);
  };
  if (!is_isolated) let_command_go_on();
  const int network = from_command.at(0).get();
  add_veth(network, {.tap = plan.spec.tap, .tap_owner = geteuid()});
  const std::vector<Fd> mirrors = is_isolated ? staged.get() : std::vector<Fd>();
  if (is_isolated) {  // only now, since the network is set up through the host's /proc
    enter_root();
    mounted = mount_view(plan.view);
    let_command_go_on();
  }
  const std::vector<GateSockets::Door> host_ports = open_doors(plan.spec.host_ports, "--host-port");
  const std::vector<Fd> listeners = to_command.await();

  std::vector<int> for_launcher{gate.get(), network, from_command.at(1).get()};
  for (const Fd& copy : mounted.copies) for_launcher.push_back(copy.get());
  for (const Fd& mirror : mirrors) for_launcher.push_back(mirror.get());
  for (const GateSockets::Door& door : host_ports) for_launcher.push_back(door.listener.get());
  launcher.tell(for_launcher);

  const int listener = listeners.empty() ? -1 : listeners[0].get();
  become_init(mounted.init, command, {to_command.get(), launcher.get(), listener, plan.to_worker.get()}, plan);
} catch (const std::exception& error) {
  launcher.fail(error.what());
  _exit(kSetUpFailed);
}

SandboxHandles await_sandbox(const SandboxPlan& plan, const Channel& builder) {
  SandboxHandles handles{.sockets = await_sockets(builder)};
  std::vector<Fd> fds = builder.await();
  handles.gate = std::move(fds.at(0));
  handles.network = std::move(fds.at(1));
  ucred command{};
  socklen_t size = sizeof command;
  must(getsockopt(fds.at(2).get(), SOL_SOCKET, SO_PEERCRED, &command, &size), "find the command's process");
  handles.command = command.pid;
  size_t at = 3;
  while (handles.copies.size() < plan.spec.copies.size()) handles.copies.push_back(std::move(fds.at(at++)));
  for (const Place& place : plan.view.root.places) {
    if (place.kind == Place::kMirror) handles.mirrors[place.path] = std::move(fds.at(at++));
  }
  while (at < fds.size()) {
    const uint16_t port = leads_to(plan.spec.host_ports, local_endpoint(fds[at].get()).value().port);
    handles.sockets.host_ports.push_back({std::move(fds[at++]), port});
  }
  return handles;
}

}  // namespace ng
