#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "common/loop.h"
#include "common/veth.h"
#include "sandbox/doors.h"
#include "sandbox/tree.h"

namespace ng {

// Where generated files that replace nothing appear inside the sandbox.
inline constexpr std::string_view kGeneratedFolder = "/run/namegate";

// A path that an isolated sandbox has. Of two with one path, the later kind counts.
struct Place {
  enum Kind : uint8_t {
    kSystem,    // read-only; for root, only what everyone may read
    kEmpty,     // new, writable and in memory
    kReadable,  // read-only. A socket can be reached if it is the place itself, and not if it is in it
    kWritable,
    kMirror,    // as kEmpty, for the launcher to fill
    kReadOnly,  // as kReadable, and also where it would be writable
  };
  std::string path;  // absolute
  Kind kind;
  mode_t mode = 0755;  // of a new folder
};

struct SandboxSpec {
  struct File {
    std::string path;
    std::string bytes;
    mode_t mode = 0444;
    std::string if_hidden;  // what to leave at the path instead, if a hidden folder holds it
  };
  struct Copy {
    std::string path;
    Tree content;
  };

  std::vector<std::string> command;
  std::vector<std::string> environment;  // all of it, as KEY=VALUE
  std::vector<std::string> expose;       // paths that stay visible although hidden by default
  std::vector<std::string> hide;
  std::vector<std::string> read_only;  // neither these nor the hidden ones can be moved from inside
  // Each is mounted over an existing path, or is new in kGeneratedFolder or in a folder that the command could not
  // write to. Read-only, unless the mode says otherwise: then changes stay in memory.
  std::vector<File> files;
  std::vector<Copy> copies;   // writable, in memory, and mounted over existing folders
  std::vector<Place> places;  // if there are any, the sandbox is isolated: it has these, and nothing else of the host's
  std::vector<PortPair> host_ports;
  std::vector<PortPair> publish;
  std::string tap;             // if not empty, the name of a TAP device that takes the sandbox's end of the veth pair
  bool own_terminals = false;  // the user's other terminals are out of reach, as they are if it is isolated
  bool own_name = true;        // the machine's name leads to the sandbox's loopback

  std::string variable(const std::string& name) const;  // of the environment; empty if it is not set
};

// The launcher's handle on one command and its gate, built but not started. Destroying it kills the command.
class Enclosure {
 public:
  virtual ~Enclosure() = default;

  virtual GateSockets take_sockets() = 0;
  virtual uint64_t network() const = 0;  // the inode of the command's namespace

  // Lets the command run, and from here on passes signals and job control to it. Threads started later must block
  // every signal. The status is the command's, 128 + N for signal N, 126 or 127 as from a shell, or 125 if setting
  // up failed: then the reason is on standard error and nothing ran. Standard input and output are the command's alone
  // from here on: the launcher's become /dev/null.
  virtual void start(Loop& loop, std::function<void(int status)> on_exit) = 0;
};

// The one that namegate builds itself.
class Sandbox final : public Enclosure {
 public:
  // Builds the gate and the sandbox and runs nothing yet. The process must have one thread. Throws Error.
  explicit Sandbox(const SandboxSpec& spec);
  Sandbox(const Sandbox&) = delete;
  ~Sandbox() override;

  // What the command can reach the host through: see side_doors.h.
  const std::vector<std::string>& open_sockets() const;
  const std::vector<std::string>& exposed_engines() const;

  GateSockets take_sockets() override;
  std::vector<Fd> take_copies();  // the spec's, in order, without what is mounted inside them
  // The places of kind kMirror, likewise, by their real paths.
  std::map<std::string, Fd> take_mirrors();
  Fd end() const;  // readable once every process of the sandbox is gone
  uint64_t network() const override;
  void start(Loop& loop, std::function<void(int status)> on_exit) override;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace ng
