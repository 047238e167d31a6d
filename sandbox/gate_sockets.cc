#include "sandbox/gate_sockets.h"

#include <linux/netlink.h>

#include "common/error.h"
#include "common/limits.h"
#include "common/socket.h"

namespace ng {
namespace {

Fd new_socket(Family family, int type, const SocketOpener& opener = own_socket) {
  const int protocol = type == SOCK_RAW ? IPPROTO_UDP : 0;
  Fd fd = opener(domain_of(family), type | SOCK_NONBLOCK, protocol);
  must(fd.get(), "open a socket");
  if (family == Family::kV6 && type != SOCK_RAW) set_option(fd.get(), IPPROTO_IPV6, IPV6_V6ONLY, 1);
  if (type == SOCK_STREAM) set_option(fd.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  return fd;
}

void enable(const Fd& socket, Family family, int v4_option, int v6_option) {
  const bool v4 = family == Family::kV4;
  must(set_option(socket.get(), v4 ? IPPROTO_IP : IPPROTO_IPV6, v4 ? v4_option : v6_option, 1),
       "set an option of the gate's sockets");
}

Fd transparent_socket(int type, const Endpoint& endpoint) {
  Fd fd = new_socket(endpoint.address.family(), type);
  enable(fd, endpoint.address.family(), IP_TRANSPARENT, IPV6_TRANSPARENT);
  SocketAddress address(endpoint);
  must(bind(fd.get(), address.get(), address.size), "bind the gate's sockets");
  if (type == SOCK_STREAM) must(listen(fd.get(), bound::kListenBacklog), "listen in the gate");
  return fd;
}

Fd netfilter_socket() {
  Fd fd(socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_NETFILTER));
  if (!fd && errno == EPROTONOSUPPORT)
    throw Error("this kernel has no nftables; load it with `sudo modprobe nf_tables`");
  must(fd.get(), "open a netfilter socket");
  const sockaddr_nl any{.nl_family = AF_NETLINK};
  must(bind(fd.get(), reinterpret_cast<const sockaddr*>(&any), sizeof any), "bind a netfilter socket");
  return fd;
}

std::vector<Fd*> sockets_of(GateSockets::OfFamily& family) {
  return {&family.dns_udp, &family.dns_tcp, &family.relay_udp, &family.relay_tcp, &family.raw_udp};
}

}  // namespace

Address loopback_address(Family family) { return *Address::parse(family == Family::kV4 ? "127.0.0.1" : "::1"); }

GateSockets open_gate_sockets() {
  GateSockets sockets{.rules = netfilter_socket(), .rejects = netfilter_socket()};
  for (const Family family : usable_families()) {
    const Address any = loopback_address(family).with_host_bits(0, false);
    const auto& opened = sockets.families.emplace_back(GateSockets::OfFamily{
        .family = family,
        .dns_udp = transparent_socket(SOCK_DGRAM, {any, veth::kDnsPort}),
        .dns_tcp = transparent_socket(SOCK_STREAM, {any, veth::kDnsPort}),
        .relay_udp = transparent_socket(SOCK_DGRAM, {any, veth::kRelayPort}),
        .relay_tcp = transparent_socket(SOCK_STREAM, {any, veth::kRelayPort}),
        .raw_udp = transparent_socket(SOCK_RAW, {loopback_address(family), 0}),
    });
    enable(opened.dns_udp, family, IP_PKTINFO, IPV6_RECVPKTINFO);
    enable(opened.relay_udp, family, IP_RECVORIGDSTADDR, IPV6_RECVORIGDSTADDR);
  }
  return sockets;
}

void send_sockets(const Channel& launcher, GateSockets sockets) {
  std::vector<int> fds{sockets.rules.get(), sockets.rejects.get()};
  for (auto& family : sockets.families) {
    for (const Fd* socket : sockets_of(family)) fds.push_back(socket->get());
  }
  launcher.tell(fds);
}

GateSockets await_sockets(const Channel& builder) {
  std::vector<Fd> fds = builder.await();
  GateSockets sockets{.rules = std::move(fds.at(0)), .rejects = std::move(fds.at(1))};
  for (size_t at = 2; at < fds.size();) {
    GateSockets::OfFamily family{.family = kFamilies.at(sockets.families.size())};
    for (Fd* socket : sockets_of(family)) *socket = std::move(fds.at(at++));
    sockets.families.push_back(std::move(family));
  }
  return sockets;
}

Fd listen_on_loopback(Family family, uint16_t port, const SocketOpener& opener) {
  Fd fd = new_socket(family, SOCK_STREAM, opener);
  SocketAddress address({loopback_address(family), port});
  if (bind(fd.get(), address.get(), address.size) != 0 || listen(fd.get(), bound::kListenBacklog) != 0) return {};
  return fd;
}

}  // namespace ng
