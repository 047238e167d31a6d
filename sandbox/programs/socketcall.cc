// 32-bit x86 programs ask for a socket with socketcall, whose arguments lie in memory, where a filter cannot see them
// and another thread can change them. So the kernel never runs that call. This reads the arguments once, and makes the
// socket from its own copy of them, in the caller's network and with the caller's capabilities.

#include <fcntl.h>
#include <linux/capability.h>
#include <linux/nsfs.h>
#include <sched.h>
#include <sys/fsuid.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <array>
#include <cerrno>

#include "sandbox/programs/notified_calls.h"

namespace ng {
namespace {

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

}  // namespace

Outcome make_socket_for(const seccomp_notif& call) {
  std::array<int, 3> arguments{};
  const auto& [domain, type, protocol] = arguments;
  const auto thread = static_cast<pid_t>(call.pid);
  const iovec ours{arguments.data(), sizeof arguments};
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const iovec theirs{reinterpret_cast<void*>(call.data.args[1] & UINT32_MAX), sizeof arguments};
  const ssize_t size = process_vm_readv(thread, &ours, 1, &theirs, 1, 0);
  if (size != sizeof arguments) return {size < 0 ? errno : EFAULT};
  if (domain == AF_VSOCK) return {EAFNOSUPPORT};
  if (!stand_in_for(thread)) return {EACCES};
  Fd made(socket(domain, type, protocol));
  if (!made) return {errno};
  return {0, std::move(made), (type & SOCK_CLOEXEC) ? O_CLOEXEC : 0U};
}

}  // namespace ng
