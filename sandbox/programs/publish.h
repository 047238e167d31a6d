#pragma once

#include <netinet/in.h>
#include <poll.h>

#include <cerrno>

#include "common/limits.h"
#include "sandbox/programs/descriptors.h"

// A connection to a port of --publish, on its way to the worker.
namespace ng {

// Loopback answers at once, unless the server's queue is full: then the worker gets a socket that is still connecting.
Fd dial_loopback(int domain, const auto& address, const auto& opener) {
  Fd inner = opener(domain, SOCK_STREAM | SOCK_NONBLOCK, 0);
  if (connect(inner.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0) return inner;
  if (errno != EINPROGRESS) return {};
  pollfd outcome{.fd = inner.get(), .events = POLLOUT};
  poll(&outcome, 1, static_cast<int>(milliseconds(bound::kHostSettle).count()));
  return (outcome.revents & POLLERR) ? Fd() : std::move(inner);
}

// The listener belongs to the host's network and the opener's sockets to the sandbox's, so the two loopbacks meet here.
void publish(int listener, in_port_t port, int worker, const auto& opener) {
  const Fd outer(accept4(listener, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (!outer) return;
  const auto dial = [&](in_addr_t address) {
    return dial_loopback(AF_INET, sockaddr_in{.sin_family = AF_INET, .sin_port = port, .sin_addr = {htonl(address)}},
                         opener);
  };
  Fd inner = dial(INADDR_LOOPBACK);
  if (!inner)
    inner = dial_loopback(
        AF_INET6, sockaddr_in6{.sin6_family = AF_INET6, .sin6_port = port, .sin6_addr = in6addr_loopback}, opener);
  if (!inner) inner = dial(0x7f000101);  // 127.0.1.1, which the host name has in /etc/hosts
  if (inner && send_descriptors(worker, '\0', std::array{outer.get(), inner.get()}, MSG_DONTWAIT)) return;
  const linger reset{.l_onoff = 1, .l_linger = 0};
  setsockopt(outer.get(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
}

}  // namespace ng
