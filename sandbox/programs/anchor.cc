// The only program of a container's anchor, which holds the network namespace that the container joins. It makes there
// the few system calls that the launcher may not, and ends when the launcher does. It runs in the container's image, of
// which it must load nothing, so it has no C library. Nothing relocates it either: no static object may hold an
// address.

#include <fcntl.h>
#include <linux/netlink.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>

#include "sandbox/programs/anchor_call.h"

namespace ng {
namespace {

long system_call(long number, long first, long second = 0, long third = 0) {
#if defined(__x86_64__)
  asm volatile("syscall" : "+a"(number) : "D"(first), "S"(second), "d"(third) : "rcx", "r11", "memory");
  return number;
#elif defined(__aarch64__)
  register long x8 asm("x8") = number;
  register long x0 asm("x0") = first;
  register long x1 asm("x1") = second;
  register long x2 asm("x2") = third;
  asm volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2) : "memory");
  return x0;
#else
#error "add this processor's way of making a system call"
#endif
}

long address(const void* of) { return reinterpret_cast<long>(of); }

// Static, since a compiler may call memset to clear what is on the stack.
sockaddr_un launcher_address;
sockaddr_nl kernel_address;
AnchorCall call;
iovec data;
msghdr message;
alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control;

cmsghdr& control_header() { return *reinterpret_cast<cmsghdr*>(control.data()); }
int& passed_descriptor() { return *reinterpret_cast<int*>(&control[CMSG_LEN(0)]); }

long transfer(long number, long socket, void* bytes, size_t size, bool with_descriptor, sockaddr_nl* to = nullptr) {
  data.iov_base = bytes;
  data.iov_len = size;
  message.msg_name = to;
  message.msg_namelen = to ? sizeof *to : 0;
  message.msg_iov = &data;
  message.msg_iovlen = 1;
  message.msg_control = control.data();
  message.msg_controllen = with_descriptor ? CMSG_LEN(sizeof(int)) : 0;
  control_header().cmsg_len = CMSG_LEN(sizeof(int));
  control_header().cmsg_level = SOL_SOCKET;
  control_header().cmsg_type = SCM_RIGHTS;
  return system_call(number, socket, address(&message), MSG_NOSIGNAL);
}

long carry_out() {
  if (call.kind == AnchorCall::kOpen) return system_call(SYS_openat, AT_FDCWD, address(call.bytes.data()), O_RDONLY);
  if (call.kind == AnchorCall::kSocket)
    return system_call(SYS_socket, call.arguments[0], call.arguments[1], call.arguments[2]);
  kernel_address.nl_family = AF_NETLINK;
  return transfer(SYS_sendmsg, passed_descriptor(), call.bytes.data(), call.arguments[0], false, &kernel_address);
}

int serve() {
  launcher_address.sun_family = AF_UNIX;
  __builtin_memcpy(launcher_address.sun_path, kAnchorSocket.data(), kAnchorSocket.size());
  const long launcher = system_call(SYS_socket, AF_UNIX, SOCK_SEQPACKET);
  if (system_call(SYS_connect, launcher, address(&launcher_address), sizeof launcher_address) != 0) return 1;
  for (passed_descriptor() = -1; transfer(SYS_recvmsg, launcher, &call, sizeof call, true) == sizeof call;
       passed_descriptor() = -1) {
    int result = static_cast<int>(carry_out());
    const bool has_opened = call.kind != AnchorCall::kSend && result >= 0;
    if (has_opened) passed_descriptor() = result;
    transfer(SYS_sendmsg, launcher, &result, sizeof result, has_opened);
    if (call.kind != AnchorCall::kOpen) system_call(SYS_close, passed_descriptor());
  }
  return 0;
}

}  // namespace
}  // namespace ng

#ifdef __x86_64__
#define NG_ENTRY __attribute__((force_align_arg_pointer))  // no call has pushed a return address
#else
#define NG_ENTRY
#endif
extern "C" NG_ENTRY void anchor_start() { ng::system_call(SYS_exit_group, ng::serve()); }
