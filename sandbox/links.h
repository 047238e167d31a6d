#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "common/address.h"

namespace ng {

// The sandbox's end of the veth pair.
struct VethEnd {
  std::string device = "eth0";
  uint32_t mtu = 65520;  // with a TAP it is always 1500
  // If not empty, the device gets no address but is bridged to a new TAP of this name, which `tap_owner` may open.
  std::string tap;
  uid_t tap_owner = 0;
};

inline constexpr std::string_view kSandboxMac = "02:6e:67:00:00:02";  // a guest behind a TAP may use any

// These act on the calling thread's network namespace, and throw Error.

// Makes a fresh namespace a gate: every address is local to it.
void prepare_gate();
// Joins this gate to the network namespace `sandbox`, gives both ends their addresses and routes, and brings up the
// sandbox's loopback. Traffic can flow when it returns. The calling thread ends up in the sandbox's namespace.
void add_veth(int sandbox, const VethEnd& end);
bool has_veth();
void remove_veth();  // if this gate has one
// The name of a device other than loopback and the kernel's own idle tunnels. Empty if there is none.
std::string other_way_out();
// Those that work here, once loopback is up.
std::vector<Family> usable_families();

}  // namespace ng
