#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "common/loop.h"
#include "common/veth.h"

namespace ng {

// Where generated files that replace nothing appear inside the sandbox.
inline constexpr std::string_view kGeneratedFolder = "/run/namegate";

struct SandboxSpec {
  struct File {
    std::string path;
    std::string bytes;
  };

  std::vector<std::string> command;
  std::vector<std::string> environment;  // all of it, as KEY=VALUE
  std::vector<std::string> expose;       // paths that stay visible although hidden by default
  std::vector<std::string> hide;
  std::vector<std::string> read_only;  // neither these nor the hidden ones can be moved from inside
  std::vector<File> files;             // read-only; each is mounted over an existing path or is new in kGeneratedFolder
  std::vector<uint16_t> host_ports;
  std::vector<uint16_t> publish;
  std::string tap;  // if not empty, the name of a TAP device that takes the sandbox's end of the veth pair
};

// The launcher's handle on one command, its sandbox and its gate.
class Sandbox {
 public:
  // Builds the gate and the sandbox and runs nothing yet. The process must have one thread. Throws Error.
  explicit Sandbox(const SandboxSpec& spec);
  Sandbox(const Sandbox&) = delete;
  ~Sandbox();  // kills all of it

  GateSockets take_sockets();
  uint64_t network() const;  // the inode of the command's namespace

  // Lets the command run, and from here on passes signals and job control to it. Threads started later must block
  // every signal. The status is the command's, 128 + N for signal N, 126 or 127 as from a shell, or 125 if setting
  // up failed: then the reason is on standard error and nothing ran. Standard input and output are the command's alone
  // from here on: the launcher's become /dev/null.
  void start(Loop& loop, std::function<void(int status)> on_exit);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace ng
