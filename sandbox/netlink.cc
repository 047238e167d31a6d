#include "sandbox/netlink.h"

#include "common/error.h"

namespace ng {

RouteRequest& RouteRequest::bytes(uint16_t type, std::string_view value) {
  // Half of the buffer is left for the headers of nests.
  if (!mnl_attr_put_check(get(), buffer_.size() / 2, type, value.size(), value.data())) {
    throw Error("a netlink request is too long");
  }
  return *this;
}

RouteRequest& RouteRequest::nest(uint16_t type, const std::function<void()>& fill) {
  nlattr* start = mnl_attr_nest_start(get(), type);
  fill();
  mnl_attr_nest_end(get(), start);
  return *this;
}

RouteSocket::RouteSocket(unsigned groups)
    : socket_(mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC | (groups != 0 ? SOCK_NONBLOCK : 0))) {
  must(socket_ ? mnl_socket_bind(socket_.get(), groups, MNL_SOCKET_AUTOPID) : -1, "open a netlink socket");
}

RouteSocket::RouteSocket(Fd opened) : socket_(mnl_socket_fdopen(opened.get())) {
  must(socket_ ? opened.release() : -1, "take over a netlink socket");
}

// Not mnl_cb_run(), which fails a dump during which anything changed, and passes one that ended in an error.
int RouteSocket::attempt(RouteRequest& request, const OnReply& on_reply) {
  const std::string_view message(reinterpret_cast<const char*>(request.get()), request.get()->nlmsg_len);
  if (sender_) {
    if (const int error = sender_(fd(), message)) return error;
  } else if (mnl_socket_sendto(socket_.get(), message.data(), message.size()) < 0) {
    return errno;
  }
  alignas(nlmsghdr) std::array<char, 8192> buffer;
  while (true) {
    int left = static_cast<int>(mnl_socket_recvfrom(socket_.get(), buffer.data(), buffer.size()));
    if (left < 0) return errno;
    for (auto* reply = reinterpret_cast<nlmsghdr*>(buffer.data()); mnl_nlmsg_ok(reply, left);
         reply = mnl_nlmsg_next(reply, &left)) {
      if (reply->nlmsg_type == NLMSG_ERROR || reply->nlmsg_type == NLMSG_DONE) {
        return -*static_cast<const int*>(mnl_nlmsg_get_payload(reply));
      }
      if (on_reply) on_reply(*reply);
    }
  }
}

void RouteSocket::demand(RouteRequest& request, std::string_view action, const OnReply& on_reply) {
  if (const int error = attempt(request, on_reply)) throw Error("cannot {}: {}", action, std::strerror(error));
}

std::string_view find_attribute(const nlmsghdr& message, size_t header_size, uint16_t type) {
  return find_attribute({static_cast<const char*>(mnl_nlmsg_get_payload_offset(&message, header_size)),
                         static_cast<const char*>(mnl_nlmsg_get_payload_tail(&message))},
                        type);
}

std::string_view find_attribute(std::string_view nest, uint16_t type) {
  struct Wanted {
    uint16_t type;
    std::string_view payload;
  } wanted{type};
  const auto on_attribute = [](const nlattr* attribute, void* context) {
    auto& search = *static_cast<Wanted*>(context);
    if (mnl_attr_get_type(attribute) != search.type) return MNL_CB_OK;
    search.payload = {static_cast<const char*>(mnl_attr_get_payload(attribute)), mnl_attr_get_payload_len(attribute)};
    return MNL_CB_STOP;
  };
  mnl_attr_parse_payload(nest.begin(), nest.size(), on_attribute, &wanted);
  return wanted.payload;
}

}  // namespace ng
