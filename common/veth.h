#pragma once

#include <vector>

#include "common/address.h"
#include "common/fd.h"

namespace ng {

// What the launcher builds and the worker relies on: the veth pair between a sandbox and its gate.
namespace veth {

// Every veth pair has the same addresses, since no two ever meet. 192.0.0.0/29 is set aside for links that never leave
// a host (RFC 7335), so it shadows no real destination.
inline Address gate_address(Family family) {
  return *Address::parse(family == Family::kV4 ? "192.0.0.1" : "fd6e:6761:7465::1");
}
inline Address sandbox_address(Family family) {
  return *Address::parse(family == Family::kV4 ? "192.0.0.2" : "fd6e:6761:7465::2");
}
inline int prefix_length(Family family) { return family == Family::kV4 ? 30 : 126; }

inline constexpr uint16_t kDnsPort = 53;
inline constexpr uint16_t kRelayPort = 1;  // where tproxy delivers; it cannot be dialled directly

}  // namespace veth

// The sockets inside a gate, opened for the worker in advance. All are non-blocking.
struct GateSockets {
  // Each is bound to the wildcard address, IP_TRANSPARENT, and (in IPv6) V6ONLY.
  struct OfFamily {
    Family family = Family::kV4;
    Fd dns_udp;    // kDnsPort, with IP_PKTINFO
    Fd dns_tcp;    // kDnsPort, listening
    Fd relay_udp;  // kRelayPort, with IP_RECVORIGDSTADDR
    Fd relay_tcp;  // kRelayPort, listening
    Fd raw_udp;    // SOCK_RAW, to answer from any address and port; bound to loopback instead, so it receives nothing
  };
  std::vector<OfFamily> families;  // without IPv6 if the kernel has none
  Fd rules;                        // NETLINK_NETFILTER, for nftables
  Fd rejects;                      // NETLINK_NETFILTER, for NFLOG

  // Doors that the operator opened
  struct Door {
    Fd listener;        // on one loopback
    uint16_t port = 0;  // where it leads on the other
  };
  std::vector<Door> host_ports;  // from the sandbox's to the host's
  Fd published;  // if any: SOCK_SEQPACKET; each message holds two connected sockets to join, the outer one first
};

}  // namespace ng
