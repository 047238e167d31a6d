#pragma once

#include <libmnl/libmnl.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <new>

namespace ng {

// Passes through an object that libnftnl has made, or failed to.
template <typename Object>
Object* allocated(Object* object) {
  if (!object) throw std::bad_alloc();
  return object;
}

struct alignas(nlmsghdr) NetlinkBuffer {
  std::array<char, 4096> bytes;
};

// Sends netfilter messages, of which only the last may ask to be acknowledged. Returns 0 if it is, or else an errno.
// `awaited` is its sequence number. The kernel does the work within the call, and reports errors before that.
inline int ask_netfilter(int socket, const void* messages, size_t size, uint32_t awaited = 0) {
  if (send(socket, messages, size, 0) < 0) return errno;
  NetlinkBuffer reply;
  const ssize_t received = recv(socket, &reply, sizeof reply, MSG_DONTWAIT);
  const int outcome = received < 0 ? MNL_CB_ERROR : mnl_cb_run(&reply, received, 0, 0, nullptr, nullptr);
  if (outcome == MNL_CB_STOP && reinterpret_cast<const nlmsghdr*>(&reply)->nlmsg_seq == awaited) return 0;
  const int error = outcome == MNL_CB_ERROR ? errno : EPROTO;
  while (recv(socket, &reply, sizeof reply, MSG_DONTWAIT) >= 0 || errno == ENOBUFS) {
  }
  return error;
}

}  // namespace ng
