#pragma once

#include <string_view>
#include <vector>

#include "common/veth.h"
#include "sandbox/links.h"

namespace ng {

// One --publish or --host-port: a port on one loopback, and where it leads on the other.
struct PortPair {
  uint16_t from = 0;
  uint16_t to = 0;
  auto operator<=>(const PortPair&) const = default;
};

// "FROM:TO", or one port for both. Throws Error.
PortPair parse_port_pair(std::string_view text);

uint16_t leads_to(const std::vector<PortPair>& pairs, uint16_t port);  // 0 if nowhere

// Throws Error if a connection would go round and round between the two loopbacks.
void check_for_loops(const std::vector<PortPair>& publish, const std::vector<PortPair>& host_ports);

// Non-blocking listeners for each pair, in the opener's network namespace: on 127.0.0.1 and, if there is IPv6,
// on ::1. `flag` names them in errors. Throws Error.
std::vector<GateSockets::Door> open_doors(std::vector<PortPair> pairs, std::string_view flag,
                                          const SocketOpener& opener = own_socket);

}  // namespace ng
