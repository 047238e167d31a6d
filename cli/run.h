#pragma once

#include "cli/command.h"
#include "cli/lock_options.h"
#include "formats/login_file.h"
#include "formats/policy_file.h"
#include "launcher/container/command_line.h"
#include "launcher/host_options.h"
#include "policies/policy.h"

namespace ng {

class Provision;

inline constexpr int kRunFailed = 125;

std::vector<Option> host_options(HostOptions& into);

// What `run` and `learn` share.
struct RunOptions {
  PolicySource source;
  LockOptions locks;
  std::vector<std::string> command;
  std::string log;
  std::string control_socket;
  bool ask = false;
  bool watchable = false;  // without --ask or --control-socket too, `namegate watch` finds the run
  bool pinned = false;     // by --policy-sha256
  bool quiet = false;
  bool fail_on_block = false;

  HostOptions host;
  bool isolate = false;
  std::vector<std::string> write;
  std::vector<std::string> env;
  std::vector<std::string> expose;
  std::vector<std::string> hide;
  std::vector<std::string> read_only;
  std::vector<std::string> publish;
  std::vector<std::string> host_ports;
  std::string user;
  std::string tap;

  std::optional<ContainerCommand> container;  // for `container`: what `command` says

  // For `agent`, and only with `isolate`.
  std::optional<Login> login;
  std::vector<std::string> login_files;  // its own, and those that are not in use
  std::string placeholders;              // a file that keeps them the same from run to run
  std::string state;                     // the real path of one more folder to write to
  std::function<void()>
      complete;  // may fill in all but `host`. It runs as --user, and the worker gets no copy of what it reads
  std::function<void(Provision&)> prepare;  // before the sandbox is built

  std::vector<Option> host_and_sandbox_options();
};

// Runs the command behind a gate, and returns the exit status of `run`. Throws Error if nothing could be run.
int run_sandbox(RunOptions& options);

std::unique_ptr<Command> run_command();
std::unique_ptr<Command> run_command_with(RunOptions& options);  // which must outlive it

}  // namespace ng
