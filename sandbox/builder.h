#pragma once

#include "sandbox/channel.h"
#include "sandbox/view.h"

namespace ng {

inline constexpr int kSetUpFailed = 125;

struct SandboxPlan {
  const SandboxSpec& spec;
  View view;
  bool command_leads;  // a process group of its own, or else the first process's
  std::vector<GateSockets::Door> published;
  Fd to_worker;  // for those
};

// What the builder sends the launcher.
struct SandboxHandles {
  GateSockets sockets;
  Fd gate;     // its network namespace, held so that an operator can look inside
  Fd network;  // the sandbox's namespace; while it is held, the veth pair outlives the command
  pid_t command = 0;
  std::vector<Fd> copies;
  std::map<std::string, Fd> mirrors;
};

// The life of the launcher's child, which starts as process 1 of new user, network, mount and PID namespaces. It makes
// the network a gate, forks the command into a second user and network namespace, and becomes programs/init.cc.
[[noreturn]] void build_sandbox(const SandboxPlan& plan, const Channel& launcher);
// The launcher's side of that, once it has written the builder's id maps. Throws Error.
SandboxHandles await_sandbox(const SandboxPlan& plan, const Channel& builder);

}  // namespace ng
