#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "common/clock.h"
#include "common/fd.h"

namespace ng {

// The PROGRAM of `exec:PROGRAM`, as it was before the sandbox started. It runs outside the sandbox, so nothing that the
// sandbox does may change what runs. PATH and the `#!` line are read once. The program and each interpreter then run
// by name if the sandbox can neither move nor write them, and otherwise from a sealed copy in memory.
class Program {
 public:
  enum class Guard : uint8_t {
    kNone,  // the sandbox's files are someone else's business, as under `serve`
    kView,  // the caller keeps files() hidden or read-only in the sandbox
  };

  explicit Program(const std::string& name, Guard guard = Guard::kNone);  // throws Error

  const std::string& path() const { return path_; }                 // without symbolic links
  const std::vector<std::string>& files() const { return files_; }  // as they were found: it, then its interpreters
  // Of the copies' bytes; never empty. It lets a later daemon tell that the name still leads to the same program.
  const std::string& digest() const { return digest_; }
  void check_digest(const std::string& earlier) const;  // if that is not empty; throws Error

 private:
  friend class Invocation;

  std::string add_file(const std::string& found, Guard guard);
  void check_unchanged() const;

  std::string path_;
  std::string identity_;
  std::string digest_ = "sha256";
  std::vector<std::string> files_;
  std::vector<Fd> copies_;  // the program finds them at descriptor 3 and up
  std::string executable_;
  std::vector<std::string> arguments_;
  std::vector<std::string> environment_;
};

// One run of a program, in a session of its own, so that the terminal's Ctrl-C does not stop a revocation.
class Invocation {
 public:
  Invocation(const Program& program, const char* verb, std::string_view input, Duration allowed);  // throws Error
  Invocation(const Invocation&) = delete;
  ~Invocation();  // kills it, if it still runs

  int fd() const { return process_.get(); }  // readable once it has exited
  Time deadline() const { return deadline_; }
  // Waits until it exits, or the deadline, or `interrupt` is readable. Returns its output, or throws Error.
  std::string finish(int interrupt = -1);

 private:
  std::string command_;
  Duration allowed_;
  Time deadline_;
  pid_t pid_ = 0;
  Fd process_;
  Fd output_;
};

// The real path of an executable, found as a shell would find it. Empty if there is none.
std::string find_program(const std::string& name);

}  // namespace ng
