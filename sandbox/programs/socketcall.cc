#include "sandbox/programs/socketcall.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <linux/nsfs.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/fsuid.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <cerrno>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>

#include "sandbox/programs/descriptors.h"

namespace ng {
namespace {

struct Result {
  uint64_t call;
  int error;
  uint32_t flags;  // of the descriptor
};

// The number in a column, from 0, of a line of a file in /proc. -1 if there is none.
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

// Takes on what decides whether a thread gets a socket, where that lives, and whose it is.
bool stand_in_for(pid_t thread) {
  const Fd folder = proc_folder(thread);
  const Fd network(openat(folder.get(), "ns/net", O_RDONLY));
  const Fd owner(ioctl(network.get(), NS_GET_USERNS));
  struct stat owners{};
  struct stat threads{};
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3, .pid = thread};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> capabilities{};
  if (fstat(owner.get(), &owners) != 0 || fstatat(folder.get(), "ns/user", &threads, 0) != 0) return false;
  // Capabilities in any other user namespace count for nothing in this network.
  if (owners.st_ino == threads.st_ino && syscall(SYS_capget, &header, capabilities.data()) != 0) return false;
  for (auto& half : capabilities) half.inheritable = 0;
  header.pid = 0;
  setfsgid(proc_number(folder.get(), "status", "\nGid:", 3));
  setfsuid(proc_number(folder.get(), "status", "\nUid:", 3));
  // In that user namespace the command could otherwise trace this process, which has no filter.
  return prctl(PR_SET_DUMPABLE, 0) == 0 && setns(owner.get(), CLONE_NEWUSER) == 0 &&
         setns(network.get(), CLONE_NEWNET) == 0 && syscall(SYS_capset, &header, capabilities.data()) == 0;
}

void make_socket(const seccomp_notif& call, int results) {
  std::array<int, 3> arguments{};
  const auto& [domain, type, protocol] = arguments;
  const auto thread = static_cast<pid_t>(call.pid);
  const iovec ours{arguments.data(), sizeof arguments};
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const iovec theirs{reinterpret_cast<void*>(call.data.args[1] & UINT32_MAX), sizeof arguments};
  Fd made;
  Result result{.call = call.id};
  if (const ssize_t size = process_vm_readv(thread, &ours, 1, &theirs, 1, 0); size != sizeof arguments) {
    result.error = size < 0 ? errno : EFAULT;
  } else if (domain == AF_VSOCK) {
    result.error = EAFNOSUPPORT;
  } else if (!stand_in_for(thread)) {
    result.error = EACCES;
  } else if (!(made = Fd(socket(domain, type, protocol)))) {
    result.error = errno;
  }
  result.flags = (type & SOCK_CLOEXEC) ? O_CLOEXEC : 0;
  if (!made) {
    send(results, &result, sizeof result, 0);
  } else if (!send_descriptors(results, result, std::array{made.get()}, 0)) {
    result.error = EMFILE;
    send(results, &result, sizeof result, 0);
  }
}

void fail_call(int listener, uint64_t call, int error) {
  seccomp_notif_resp response{.id = call, .error = -error};
  ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &response);
}

}  // namespace

Socketcalls::Socketcalls(int listener) : listener_(listener) {
  std::array ends{-1, -1};
  socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data());
  results_ = Fd(ends[0]);
  for_children_ = Fd(ends[1]);
}

void Socketcalls::take_call() const {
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
    make_socket(call, 0);
    _exit(0);
  }
  sigprocmask(SIG_SETMASK, &before, nullptr);
  if (child < 0) fail_call(listener_, call.id, ENOMEM);
}

void Socketcalls::answer_call() const {
  Result result{};
  const Fd made = receive_descriptor(results_.get(), result);
  if (!made) return fail_call(listener_, result.call, result.error > 0 ? result.error : EMFILE);
  seccomp_notif_addfd added{.id = result.call,
                            .flags = SECCOMP_ADDFD_FLAG_SEND,
                            .srcfd = static_cast<uint32_t>(made.get()),
                            .newfd_flags = result.flags};
  if (ioctl(listener_, SECCOMP_IOCTL_NOTIF_ADDFD, &added) < 0) fail_call(listener_, result.call, errno);
}

}  // namespace ng
