#include "sandbox/doors.h"

#include <algorithm>

#include "common/error.h"
#include "common/limits.h"
#include "common/text.h"
#include "sandbox/gate_sockets.h"

namespace ng {
namespace {

std::string pair_text(const PortPair& pair) {
  return pair.from == pair.to ? std::to_string(pair.from) : fmt::format("{}:{}", pair.from, pair.to);
}

// One to suggest instead of `port`.
uint16_t free_port_near(uint16_t port, const std::vector<PortPair>& pairs) {
  constexpr int kTries = 16;
  const int first = port < 1024 ? port + 8000 : std::min(port + 1, UINT16_MAX - kTries);
  for (int other = first; other < first + kTries; ++other) {
    const auto is_free = [&](Family family) { return static_cast<bool>(listen_on_loopback(family, other)); };
    if (leads_to(pairs, other) == 0 && std::ranges::all_of(usable_families(), is_free)) return other;
  }
  return first + kTries;
}

}  // namespace

PortPair parse_port_pair(std::string_view text) {
  const auto port = [&](std::string_view part) {
    const auto number = parse_number(trim(part));
    if (number && *number >= 1 && *number <= UINT16_MAX) return static_cast<uint16_t>(*number);
    throw Error("\"{}\" is not a port; write a number from 1 to 65535, or a pair such as 3001:3000", printable(text));
  };
  const size_t colon = text.find(':');
  return {port(text.substr(0, colon)), port(text.substr(colon + 1))};
}

uint16_t leads_to(const std::vector<PortPair>& pairs, uint16_t port) {
  const auto found = std::ranges::find(pairs, port, &PortPair::from);
  return found == pairs.end() ? 0 : found->to;
}

void check_for_loops(const std::vector<PortPair>& publish, const std::vector<PortPair>& host_ports) {
  for (const PortPair& first : publish) {
    uint16_t port = first.from;
    for (size_t turn = 0; turn < std::min(publish.size(), bound::kDoorPorts); ++turn) {
      port = leads_to(host_ports, leads_to(publish, port));
      if (port != first.from) continue;
      throw Error("--publish {} and --host-port {} would lead to each other; drop one", pair_text(first),
                  pair_text({first.to, leads_to(host_ports, first.to)}));
    }
  }
}

std::vector<GateSockets::Door> open_doors(std::vector<PortPair> pairs, std::string_view flag,
                                          const SocketOpener& opener) {
  std::ranges::sort(pairs);
  pairs.erase(std::ranges::unique(pairs).begin(), pairs.end());
  if (pairs.size() > bound::kDoorPorts) throw Error("{} takes at most {} ports", flag, bound::kDoorPorts);
  if (const auto twice = std::ranges::adjacent_find(pairs, {}, &PortPair::from); twice != pairs.end()) {
    throw Error("{0} {1} and {0} {2} both listen on port {3}; drop one", flag, pair_text(twice[0]), pair_text(twice[1]),
                twice->from);
  }
  std::vector<GateSockets::Door> doors;
  for (const PortPair& pair : pairs) {
    for (const Family family : usable_families(opener)) {
      Fd listener = listen_on_loopback(family, pair.from, opener);
      if (const int error = errno; !listener) {
        throw Error("{0} {1}: cannot listen on {2}: {3}; {4}, as in {0} {5}:{6}", flag, pair_text(pair),
                    Endpoint{loopback_address(family), pair.from}.text(), std::strerror(error),
                    error == EACCES ? "use a port from 1024 up" : "stop what listens there, or use another port",
                    free_port_near(pair.from, pairs), pair.to);
      }
      doors.push_back({std::move(listener), pair.to});
    }
  }
  return doors;
}

}  // namespace ng
