#pragma once

#include <vector>

#include "common/veth.h"

namespace ng {

// These open sockets in the calling thread's network namespace, and throw Error.

// All but the doors. The namespace must be a prepared gate.
GateSockets open_gate_sockets();
// Non-blocking listeners for each port, on 127.0.0.1 and, if there is IPv6, on ::1. `flag` names them in errors.
std::vector<Fd> listen_on_loopback(std::vector<uint16_t> ports, std::string_view flag);

}  // namespace ng
