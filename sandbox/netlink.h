#pragma once

#include <libmnl/libmnl.h>
#include <linux/rtnetlink.h>

#include <array>
#include <cstring>
#include <functional>
#include <string>
#include <string_view>
#include <type_traits>

#include "common/fd.h"

namespace ng {

// One rtnetlink message.
class RouteRequest {
 public:
  template <typename Header>
  RouteRequest(uint16_t type, uint16_t flags, const Header& header) {
    mnl_nlmsg_put_header(buffer_.data())->nlmsg_type = type;
    get()->nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK | flags;
    put_header(header);
  }

  template <typename Header>
  void put_header(const Header& header) {
    std::memcpy(mnl_nlmsg_put_extra_header(get(), sizeof header), &header, sizeof header);
  }
  RouteRequest& bytes(uint16_t type, std::string_view value);
  RouteRequest& text(uint16_t type, const std::string& value) { return bytes(type, {value.c_str(), value.size() + 1}); }
  RouteRequest& u8(uint16_t type, uint8_t value) {
    return bytes(type, {reinterpret_cast<char*>(&value), sizeof value});
  }
  RouteRequest& u32(uint16_t type, uint32_t value) {
    return bytes(type, {reinterpret_cast<char*>(&value), sizeof value});
  }
  // What `fill` adds goes inside the attribute.
  RouteRequest& nest(uint16_t type, const std::function<void()>& fill);

  nlmsghdr* get() { return reinterpret_cast<nlmsghdr*>(buffer_.data()); }

 private:
  alignas(nlmsghdr) std::array<char, 512> buffer_{};
};

// An rtnetlink socket. It stays with the network namespace that it was opened in.
class RouteSocket {
 public:
  using OnReply = std::function<void(const nlmsghdr&)>;

  // `groups`: the changes to be told of (RTMGRP_...), which makes it a socket that never blocks.
  explicit RouteSocket(unsigned groups = 0);
  explicit RouteSocket(Fd opened);  // by another process
  // The kernel judges a request by the privileges of whoever sends it. `sender` gives 0 or an errno value.
  void send_through(std::function<int(int socket, std::string_view message)> sender) { sender_ = std::move(sender); }
  int fd() const { return mnl_socket_get_fd(socket_.get()); }
  // Gives 0 or an errno value.
  int attempt(RouteRequest& request, const OnReply& on_reply = {});
  // Throws "cannot ACTION: ...".
  void demand(RouteRequest& request, std::string_view action, const OnReply& on_reply = {});

 private:
  Owned<mnl_socket, mnl_socket_close> socket_;
  std::function<int(int, std::string_view)> sender_;
};

// The payload of a message's attribute; empty if it has none of that type.
std::string_view find_attribute(const nlmsghdr& message, size_t header_size, uint16_t type);
// The same for an attribute within the payload of another.
std::string_view find_attribute(std::string_view nest, uint16_t type);

}  // namespace ng
