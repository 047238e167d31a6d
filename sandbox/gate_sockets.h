#pragma once

#include "common/veth.h"

namespace ng {

Address loopback_address(Family family);

// These open sockets in the calling thread's network namespace, and throw Error.

// All but the doors. The namespace must be a prepared gate.
GateSockets open_gate_sockets();
// Non-blocking. None, with errno set, if the port cannot be had.
Fd listen_on_loopback(Family family, uint16_t port);

}  // namespace ng
