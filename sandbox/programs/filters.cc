#include "sandbox/programs/filters.h"

#include <fcntl.h>
#include <linux/audit.h>
#include <linux/net.h>
#include <linux/seccomp.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>

#include <cerrno>
#include <cstddef>
#include <stdexcept>
#include <string>

namespace ng {
namespace {

// The kernel reads most arguments as 32 bits, so a comparison must ignore the upper half too.
scmp_arg_cmp is(unsigned argument, uint32_t value, uint32_t mask = UINT32_MAX) {
  return {.arg = argument, .op = SCMP_CMP_MASKED_EQ, .datum_a = mask, .datum_b = value};
}

void add(const Filter& filter, uint32_t action, const char* call, std::initializer_list<scmp_arg_cmp> when = {}) {
  const int number = seccomp_syscall_resolve_name(call);
  if (seccomp_rule_add_array(filter.get(), action, number, when.size(), when.begin()) != 0) {
    throw std::runtime_error(std::string("libseccomp refuses the rule for ") + call);
  }
}

Filter allowing_all() {
  Filter filter(seccomp_init(SCMP_ACT_ALLOW));
  seccomp_attr_set(filter.get(), SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS);
  if (seccomp_arch_native() == SCMP_ARCH_X86_64) {
    seccomp_arch_add(filter.get(), SCMP_ARCH_X86);
    seccomp_arch_add(filter.get(), SCMP_ARCH_X32);
  } else if (seccomp_arch_native() == SCMP_ARCH_AARCH64) {
    seccomp_arch_add(filter.get(), SCMP_ARCH_ARM);
  }
  return filter;
}

}  // namespace

// Calls outside the list fail, since libraries look for configuration files whenever they like. Those that only an
// intruder would make end the process.
Filter worker_filter() {
  Filter filter(seccomp_init(SCMP_ACT_ERRNO(EPERM)));
  seccomp_attr_set(filter.get(), SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS);
  for (const char* call :
       {"epoll_create1", "epoll_ctl", "epoll_pwait", "poll",        "ppoll",      "read",          "readv",
        "write",         "writev",    "close",       "splice",      "pipe2",      "accept4",       "bind",
        "connect",       "shutdown",  "getsockname", "getpeername", "getsockopt", "setsockopt",    "sendto",
        "sendmsg",       "sendmmsg",  "recvfrom",    "recvmsg",     "recvmmsg",   "brk",           "munmap",
        "mremap",        "madvise",   "futex",       "getrandom",   "getpid",     "clock_gettime", "restart_syscall",
        "rt_sigreturn",  "exit_group"}) {
    add(filter, SCMP_ACT_ALLOW, call);
  }
  for (const char* call : {"mmap", "mprotect"}) add(filter, SCMP_ACT_ALLOW, call, {is(2, 0, PROT_EXEC)});
  for (const int command : {F_GETFD, F_SETFD, F_GETFL, F_SETFL, F_GETPIPE_SZ, F_SETPIPE_SZ, F_DUPFD_CLOEXEC}) {
    add(filter, SCMP_ACT_ALLOW, "fcntl", {is(1, command)});  // not F_SETOWN, which sends signals
  }
  for (const int request : {FIONREAD, SIOCOUTQ, SIOCATMARK}) add(filter, SCMP_ACT_ALLOW, "ioctl", {is(1, request)});
  constexpr uint32_t kWithoutFlags = ~static_cast<uint32_t>(SOCK_CLOEXEC | SOCK_NONBLOCK);
  for (const int domain : {AF_INET, AF_INET6}) {
    for (const int type : {SOCK_STREAM, SOCK_DGRAM}) {
      for (const int protocol : {IPPROTO_IP, type == SOCK_STREAM ? IPPROTO_TCP : IPPROTO_UDP}) {
        add(filter, SCMP_ACT_ALLOW, "socket", {is(0, domain), is(1, type, kWithoutFlags), is(2, protocol)});
      }
    }
  }
  for (const char* call : {"execve", "execveat", "kill", "process_vm_readv", "process_vm_writev", "setns", "unshare"}) {
    add(filter, SCMP_ACT_KILL_PROCESS, call);
  }
#ifdef __SANITIZE_ADDRESS__  // it needs these to unwind, and its reports try the others
  for (const char* call : {"sigaltstack", "rt_sigprocmask"}) add(filter, SCMP_ACT_ALLOW, call);
#else
  for (const char* call : {"clone", "clone3", "fork", "vfork", "ptrace", "tgkill"}) {
    add(filter, SCMP_ACT_KILL_PROCESS, call);
  }
#endif
  return filter;
}

// Only the ways out that no namespace closes.
Filter command_filter() {
  Filter filter = allowing_all();
  add(filter, SCMP_ACT_ERRNO(EAFNOSUPPORT), "socket", {is(0, AF_VSOCK)});
  if (seccomp_arch_native() == SCMP_ARCH_X86_64) {
    // A second listener could let socketcall through. The kernel allows none only for as long as the first is open, and
    // its EBUSY is not the error on which programs do without.
    constexpr uint32_t kListener = SECCOMP_FILTER_FLAG_NEW_LISTENER;
    add(filter, SCMP_ACT_ERRNO(EINVAL), "seccomp", {is(1, kListener, kListener)});
  }
  add(filter, SCMP_ACT_ERRNO(ENOSYS), "io_uring_setup");  // a ring opens sockets unseen
  for (const int request : {TIOCSTI, TIOCLINUX}) add(filter, SCMP_ACT_ERRNO(EPERM), "ioctl", {is(1, request)});
  // With callout data the kernel runs a program on the host, such as its DNS resolver.
  add(filter, SCMP_ACT_ERRNO(EPERM), "request_key", {{.arg = 2, .op = SCMP_CMP_NE, .datum_a = 0}});
  // From Linux 7.0 these make a mount namespace that is no copy of the caller's, and so lacks the mounts of
  // path_locks.h. The flags of clone3 lie in memory, where a filter cannot see them.
  constexpr uint32_t kEmptyMountNamespace = 0x100000;  // UNSHARE_EMPTY_MNTNS
  constexpr uint32_t kAsNamespace = 2;                 // OPEN_TREE_NAMESPACE, FSMOUNT_NAMESPACE
  add(filter, SCMP_ACT_ERRNO(ENOSYS), "unshare", {is(0, kEmptyMountNamespace, kEmptyMountNamespace)});
  add(filter, SCMP_ACT_ERRNO(ENOSYS), "open_tree", {is(2, kAsNamespace, kAsNamespace)});
  add(filter, SCMP_ACT_ERRNO(ENOSYS), "fsmount", {is(1, kAsNamespace, kAsNamespace)});
  add(filter, SCMP_ACT_ERRNO(ENOSYS), "clone3");
  return filter;
}

std::vector<sock_filter> command_prelude() {
  constexpr uint32_t kSocketcall = 102;
  constexpr uint32_t kOpenTreeAttr = 467;
  constexpr uint32_t kX32 = 0x40000000;
  return {// socketcall(SYS_SOCKET) goes to socketcall.cc. libseccomp would refuse it, with socket(AF_VSOCK).
          BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, arch)),
          BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, AUDIT_ARCH_I386, 0, 5),
          BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
          BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, kSocketcall, 0, 3),
          BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args)),
          BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_SOCKET, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
          // libseccomp 2.5 has no name for open_tree_attr, which takes open_tree's flags. It has one number everywhere.
          BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)), BPF_STMT(BPF_ALU | BPF_AND | BPF_K, ~kX32),
          BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, kOpenTreeAttr, 0, 1),
          BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS)};
}

// A mount of a new file system, in the machine's own calling convention, goes to proc_mount.cc.
std::vector<sock_filter> mount_prelude() {
  constexpr uint32_t kOthers = MS_BIND | MS_REMOUNT | MS_MOVE | MS_PRIVATE | MS_SLAVE | MS_SHARED | MS_UNBINDABLE;
  return {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, arch)),
          BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, seccomp_arch_native(), 0, 5),
          BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
          BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SCMP_SYS(mount), 0, 3),
          BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[3])),
          BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, kOthers, 1, 0),
          BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF)};
}

// No namespace parts the command from its user's keys in the kernel, such as Kerberos tickets.
Filter isolation_filter() {
  Filter filter = allowing_all();
  for (const char* call : {"add_key", "keyctl", "request_key"}) add(filter, SCMP_ACT_ERRNO(ENOSYS), call);
  return filter;
}

}  // namespace ng
