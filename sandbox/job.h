#pragma once

#include <sys/signalfd.h>
#include <sys/types.h>

#include "common/loop.h"

namespace ng {

// Blocks every signal that is not about the launcher itself, for good, and returns a signalfd for them.
Fd catch_signals(bool of_children = false);
int shell_status(int wait_status);
// Points standard input and output at /dev/null.
void leave_standard_streams();

// Makes two process groups act as one job. The sandbox needs a group of its own, or kill(0, ...) would reach the
// launcher and its caller; but a shell and a terminal know only the launcher's.
//
// If the launcher is a job by itself, the sandbox holds the terminal whenever the job does. In a pipeline or a script
// the terminal goes to whichever group last tried to use it, and what it sends to one is passed on to the other.
class Job {
 public:
  static bool launcher_is_alone();

  // Blocks the signals that it passes on, for good.
  Job(Loop& loop, pid_t command, pid_t group, bool alone);
  ~Job();  // takes the terminal back

  void on_command_stopped(int signal, std::chrono::nanoseconds seen);  // by monotonic_time()
  void on_terminal_signal(int signal);                                 // one that the sandbox's group got

 private:
  void on_own_signal(const signalfd_siginfo& got);
  void signal_sandbox(int signal);
  void resume();
  bool lend_terminal(pid_t group);
  bool sandbox_has_terminal() const;
  pid_t command_group() const;

  pid_t command_;
  pid_t group_;
  bool wants_terminal_;
  std::chrono::nanoseconds continued_{};  // when the sandbox was last sent SIGCONT
  bool asked_to_stop_ = false;
  bool hung_up_ = false;
  Fd terminal_;  // if there is one
  Fd signals_;
  Watch watch_;
};

}  // namespace ng
