#pragma once

#include <sys/socket.h>

#include <array>
#include <cstring>

#include "common/fd.h"

// Passing descriptors, without the C++ library that the first process lacks.
namespace ng {

template <size_t kCount>
bool send_descriptors(int socket, auto value, const std::array<int, kCount>& fds, int flags) {
  iovec data{&value, sizeof value};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof fds)> control{};
  const msghdr message{.msg_iov = &data, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
  cmsghdr* header = CMSG_FIRSTHDR(&message);
  header->cmsg_len = CMSG_LEN(sizeof fds);
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(header), &fds, sizeof fds);
  return sendmsg(socket, &message, MSG_NOSIGNAL | flags) == sizeof value;
}

// Does not wait.
Fd receive_descriptor(int socket, auto& value) {
  int fd = -1;
  iovec data{&value, sizeof value};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof fd)> control{};
  msghdr message{.msg_iov = &data, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = CMSG_LEN(sizeof fd)};
  const cmsghdr* header = recvmsg(socket, &message, MSG_DONTWAIT) > 0 ? CMSG_FIRSTHDR(&message) : nullptr;
  if (header && header->cmsg_type == SCM_RIGHTS) std::memcpy(&fd, CMSG_DATA(header), sizeof fd);
  return Fd(fd);
}

}  // namespace ng
