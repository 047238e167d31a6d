#pragma once

#include "common/veth.h"
#include "sandbox/channel.h"
#include "sandbox/links.h"

namespace ng {

Address loopback_address(Family family);

// These open sockets in the calling thread's network namespace, and throw Error.

// All but the doors. The namespace must be a prepared gate.
GateSockets open_gate_sockets();
// Non-blocking. None, with errno set, if the port cannot be had.
Fd listen_on_loopback(Family family, uint16_t port, const SocketOpener& opener = own_socket);

// How the result of open_gate_sockets() gets from the process in the gate to the launcher.
void send_sockets(const Channel& launcher, GateSockets sockets);
GateSockets await_sockets(const Channel& builder);

}  // namespace ng
