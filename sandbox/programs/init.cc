// The sandbox's first process: a program of its own, so that it holds nothing of the launcher's memory or environment.
// It lives in the gate's user namespace, where the command can neither trace nor read it, and when it ends the kernel
// kills the rest. It uses only the C library.
//
// Arguments, all numbers: the command's pid, a socket on which the command waits to start, the socket to the launcher,
// the listener of the command's filter or -1, and for --publish the socket to the worker and then each listener and the
// port that it leads to.

#include <netinet/in.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>

#include "common/limits.h"
#include "sandbox/programs/notified_calls.h"
#include "sandbox/programs/publish.h"
#include "sandbox/programs/report.h"

namespace ng {
namespace {

void report(int launcher, InitReport report) {
  // The command can cause any number of the others, and must not make this process wait.
  send(launcher, &report, sizeof report, MSG_NOSIGNAL | (report.kind == InitReport::kEnded ? 0 : MSG_DONTWAIT));
}

// A Ctrl-C that ended the command has to reach the script around the launcher too.
void report_last_interrupts(int launcher) {
  sigset_t interrupts;
  sigemptyset(&interrupts);
  for (const int number : {SIGINT, SIGQUIT}) sigaddset(&interrupts, number);
  const timespec no_wait{};
  for (siginfo_t got{}; sigtimedwait(&interrupts, &got, &no_wait) > 0;) {
    if (got.si_code == SI_KERNEL) report(launcher, {InitReport::kTerminalSignal, got.si_signo});
  }
}

void reap(pid_t command, int launcher) {
  int status = 0;
  for (pid_t child = 0; (child = waitpid(-1, &status, WNOHANG | WUNTRACED | __WALL)) > 0;) {
    if (child != command) continue;
    if (WIFSTOPPED(status)) {
      report(launcher, {InitReport::kStopped, WSTOPSIG(status)});
      continue;
    }
    kill(-1, SIGKILL);
    while (waitpid(-1, nullptr, __WALL) > 0) continue;
    report_last_interrupts(launcher);
    report(launcher, {InitReport::kEnded, status});
    _exit(0);
  }
}

int serve(int argc, char** argv) {
  const auto argument = [&](int at) { return at < argc ? static_cast<int>(std::strtol(argv[at], nullptr, 10)) : -1; };
  const pid_t command = argument(1);
  const int start = argument(2);
  const int launcher = argument(3);
  const NotifiedCalls calls(argument(4));
  const int worker = argument(5);

  prctl(PR_SET_NAME, argv[0]);
  sigset_t wanted;
  sigemptyset(&wanted);
  for (const int number : {SIGCHLD, SIGINT, SIGQUIT, SIGWINCH, SIGTTIN, SIGTTOU}) sigaddset(&wanted, number);
  sigprocmask(SIG_SETMASK, &wanted, nullptr);
  const int signals = signalfd(-1, &wanted, 0);

  char go = 0;
  if (signals < 0 || read(launcher, &go, 1) != 1) return 125;
  send(start, &go, 1, MSG_NOSIGNAL);
  reap(command, launcher);

  const auto opener = [](int domain, int type, int protocol) { return Fd(socket(domain, type, protocol)); };
  constexpr size_t kFirstDoor = 4;
  std::array<pollfd, kFirstDoor + (2 * bound::kDoorPorts)> watched{
      {{launcher, POLLIN}, {signals, POLLIN}, {calls.listener(), POLLIN}, {calls.results(), POLLIN}}};
  std::array<in_port_t, watched.size()> ports{};
  size_t count = kFirstDoor;
  for (int at = 6; at < argc && count < watched.size(); at += 2) {
    ports[count] = htons(argument(at + 1));
    watched[count++] = {argument(at), POLLIN};
  }
  while (poll(watched.data(), count, -1) >= 0 || errno == EINTR) {
    if (watched[0].revents) break;  // the launcher is gone
    signalfd_siginfo got{};
    if (watched[1].revents && read(signals, &got, sizeof got) > 0) {
      const int number = static_cast<int>(got.ssi_signo);
      if (number == SIGCHLD) {
        reap(command, launcher);
      } else if (got.ssi_code == SI_KERNEL || number == SIGTTIN) {  // shells send themselves SIGTTIN
        report(launcher, {InitReport::kTerminalSignal, number});
      }
    }
    if (watched[2].revents & POLLIN) calls.take_call();
    if (watched[2].revents & POLLHUP) watched[2].fd = -1;
    if (watched[3].revents) calls.answer_call();
    for (size_t at = kFirstDoor; at < count; ++at) {
      if (watched[at].revents) publish(watched[at].fd, ports[at], worker, opener);
    }
  }
  return 125;
}

}  // namespace
}  // namespace ng

int main(int argc, char** argv) { return getpid() == 1 ? ng::serve(argc, argv) : 125; }
