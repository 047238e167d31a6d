#include "sandbox/programs/notified_calls.h"

#include <fcntl.h>
#include <linux/audit.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "sandbox/programs/descriptors.h"

namespace ng {
namespace {

struct Result {
  uint64_t call;
  int error;
  uint32_t flags;
};

void do_call(const seccomp_notif& call, int results) {
  const Outcome outcome = call.data.arch == AUDIT_ARCH_I386 ? make_socket_for(call) : mount_proc_for(call);
  Result result{call.id, outcome.made ? EMFILE : outcome.error, outcome.flags};  // EMFILE counts if none arrives
  if (!outcome.made || !send_descriptors(results, result, std::array{outcome.made.get()}, 0)) {
    send(results, &result, sizeof result, 0);
  }
}

void end_call(int listener, uint64_t call, int error) {
  seccomp_notif_resp response{.id = call, .error = -error};
  if (error == Outcome::kLeftToKernel) response = {.id = call, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
  ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &response);
}

}  // namespace

long proc_number(int folder, const char* name, const char* line, int column) {
  std::array<char, 1024> text{};
  const Fd file(openat(folder, name, O_RDONLY));
  char* at = read(file.get(), text.data(), text.size() - 1) > 0 ? std::strstr(text.data(), line) : nullptr;
  if (!at) return -1;
  at += std::strlen(line);
  while (column-- > 0) std::strtol(at, &at, 10);
  return std::strtol(at, nullptr, 10);
}

Fd proc_folder(long thread) {
  std::array<char, 64> path{};
  if (readlink("/proc/self", path.data(), path.size() - 1) < 0) return {};
  if (std::strtol(path.data(), nullptr, 10) != getpid()) {  // a container's /proc, which has other numbers
    constexpr unsigned kThread = O_EXCL;                    // PIDFD_THREAD, from Linux 6.9
    Fd handle(static_cast<int>(syscall(SYS_pidfd_open, thread, kThread)));
    if (!handle) handle = Fd(static_cast<int>(syscall(SYS_pidfd_open, thread, 0)));
    std::snprintf(path.data(), path.size(), "/proc/self/fdinfo/%d", handle.get());
    thread = proc_number(AT_FDCWD, path.data(), "\nPid:", 0);
  }
  std::snprintf(path.data(), path.size(), "/proc/%ld", thread);
  return Fd(open(path.data(), O_PATH));
}

NotifiedCalls::NotifiedCalls(int listener) : listener_(listener) {
  std::array ends{-1, -1};
  socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data());
  results_ = Fd(ends[0]);
  for_children_ = Fd(ends[1]);
}

void NotifiedCalls::take_call() const {
  seccomp_notif call{};
  if (ioctl(listener_, SECCOMP_IOCTL_NOTIF_RECV, &call) != 0) return;
  // A signal to the command's process group must not end the child, and leave the call unanswered.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, &before);
  const pid_t child = results_ ? fork() : -1;
  if (child == 0) {
    if (dup2(for_children_.get(), 0) != 0 || close_range(1, ~0U, 0) != 0) _exit(1);
    do_call(call, 0);
    _exit(0);
  }
  sigprocmask(SIG_SETMASK, &before, nullptr);
  if (child < 0) end_call(listener_, call.id, ENOMEM);
}

void NotifiedCalls::answer_call() const {
  Result result{};
  const Fd made = receive_descriptor(results_.get(), result);
  if (!made) return end_call(listener_, result.call, result.error);
  seccomp_notif_addfd added{.id = result.call,
                            .flags = SECCOMP_ADDFD_FLAG_SEND,
                            .srcfd = static_cast<uint32_t>(made.get()),
                            .newfd_flags = result.flags};
  if (ioctl(listener_, SECCOMP_IOCTL_NOTIF_ADDFD, &added) < 0) end_call(listener_, result.call, errno);
}

}  // namespace ng
