#include "sandbox/job.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>

#include "common/error.h"
#include "sandbox/programs/report.h"

namespace ng {
namespace {

bool is_about_terminal_access(int signal) { return signal == SIGTTIN || signal == SIGTTOU; }

// Returns once continued; or at once and false, if the kernel declined because no shell would continue the job.
bool stop_launcher(pid_t whom, int signal) {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, signal);
  kill(whom, signal);
  sigprocmask(SIG_UNBLOCK, &set, nullptr);
  sigprocmask(SIG_BLOCK, &set, nullptr);
  sigpending(&set);
  return sigismember(&set, SIGCONT) == 1;
}

}  // namespace

Fd catch_signals(bool of_children) {
  sigset_t caught;
  sigfillset(&caught);
  // These are about the launcher itself.
  for (const int own : {SIGPIPE, SIGXFSZ, SIGXCPU, SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGPROF}) {
    sigdelset(&caught, own);
  }
  if (!of_children) sigdelset(&caught, SIGCHLD);
  sigprocmask(SIG_BLOCK, &caught, nullptr);
  return Fd(must(signalfd(-1, &caught, SFD_NONBLOCK | SFD_CLOEXEC), "catch signals"));
}

int shell_status(int wait_status) {
  return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

void leave_standard_streams() {
  // Otherwise a neighbour in a pipeline would not notice when the command closes them.
  const Fd nothing(open("/dev/null", O_RDWR | O_CLOEXEC));
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO}) {
    if (fcntl(fd, F_GETFD) == 0) dup2(nothing.get(), fd);  // one that is close-on-exec is the launcher's own
  }
}

bool Job::launcher_is_alone() {
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    struct stat status{};
    if (fstat(fd, &status) == 0 && (S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode))) return false;
  }
  return getpgrp() == getpid();
}

Job::Job(Loop& loop, pid_t command, pid_t group, bool alone)
    : command_(command),
      group_(group),
      wants_terminal_(alone),
      terminal_(open("/dev/tty", O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC)),
      signals_(catch_signals()),
      watch_(loop, signals_.get(), EPOLLIN, [this](uint32_t) {
        signalfd_siginfo got{};
        if (read(signals_.get(), &got, sizeof got) > 0) on_own_signal(got);
      }) {
  if (wants_terminal_) lend_terminal(group_);
}

Job::~Job() {
  const pid_t holder = tcgetpgrp(terminal_.get());
  if (holder == group_ || (holder > 1 && kill(-holder, 0) != 0 && errno == ESRCH))
    tcsetpgrp(terminal_.get(), getpgrp());
}

void Job::on_own_signal(const signalfd_siginfo& got) {
  const int signal = static_cast<int>(got.ssi_signo);
  if (got.ssi_code == SI_USER && static_cast<pid_t>(got.ssi_pid) == getpid()) return;
  if (signal == SIGCONT) return resume();
  if (is_about_terminal_access(signal) && sandbox_has_terminal()) {  // a neighbour in the pipeline needs it
    wants_terminal_ = false;
    tcsetpgrp(terminal_.get(), getpgrp());
    kill(0, SIGCONT);
    return;
  }
  const bool stops = signal == SIGTSTP || is_about_terminal_access(signal);
  asked_to_stop_ |= stops;
  // Nothing tells whether a process sent the signal to the launcher or to its group; this is what each is meant for.
  if (got.ssi_code == SI_KERNEL && signal != SIGALRM) return signal_sandbox(signal);
  if (stops || signal == SIGINT || signal == SIGWINCH) return signal_sandbox(signal);
  kill(command_, signal);
}

void Job::on_terminal_signal(int signal) {
  if (!is_about_terminal_access(signal)) {
    if (sandbox_has_terminal()) kill(0, signal);
  } else if (lend_terminal(group_)) {
    signal_sandbox(SIGCONT);
  }
}

void Job::on_command_stopped(int signal, std::chrono::nanoseconds seen) {
  if (seen < continued_) return;  // that stop is over, and to answer it now could undo a later one
  const bool had_terminal = sandbox_has_terminal();
  const bool for_access = is_about_terminal_access(signal);
  if (for_access && (had_terminal || lend_terminal(command_group()))) return signal_sandbox(SIGCONT);
  // A command stops no one else, unless by Ctrl-Z, by suspending itself at the terminal or by using that from the
  // background: then the whole job stops, as it would have.
  const bool asked = std::exchange(asked_to_stop_, false);
  if (!asked && !had_terminal && !(for_access && terminal_)) return;
  if (had_terminal) tcsetpgrp(terminal_.get(), getpgrp());
  if (stop_launcher(asked ? getpid() : 0, for_access ? signal : SIGTSTP)) return;
  if (for_access) {  // as the kernel treats a stopped job that has lost its shell; once, or it could spin
    if (std::exchange(hung_up_, true)) return;
    signal_sandbox(SIGHUP);
  }
  resume();
}

void Job::signal_sandbox(int signal) {
  if (signal == SIGCONT) continued_ = monotonic_time();
  kill(-group_, signal);
  if (command_group() != group_) kill(command_, signal);
}

void Job::resume() {
  asked_to_stop_ = false;
  if (wants_terminal_) lend_terminal(command_group());
  signal_sandbox(SIGCONT);
}

bool Job::lend_terminal(pid_t group) {
  if (tcgetpgrp(terminal_.get()) != getpgrp() || tcsetpgrp(terminal_.get(), group) != 0) return false;
  wants_terminal_ = true;
  return true;
}

bool Job::sandbox_has_terminal() const {
  const pid_t holder = tcgetpgrp(terminal_.get());
  return holder == group_ || holder == command_group();
}

pid_t Job::command_group() const {
  const pid_t group = getpgid(command_);
  return group > 0 ? group : group_;
}

}  // namespace ng
