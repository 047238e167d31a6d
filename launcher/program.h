#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "common/clock.h"
#include "common/fd.h"

namespace ng {

// The PROGRAM of `exec:PROGRAM`, as it was before the sandbox started.
class Program {
 public:
  explicit Program(const std::string& name);  // looks in PATH; throws Error

  const std::string& path() const { return path_; }
  // It runs outside the sandbox, so it must not run once the sandbox may have rewritten it. Throws Error.
  void check_unchanged() const;

 private:
  std::string path_;
  std::string identity_;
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
