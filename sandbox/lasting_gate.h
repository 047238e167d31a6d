#pragma once

#include <string>

#include "common/veth.h"
#include "sandbox/links.h"

// Gates for sandboxes that someone else runs. Namespaces are passed as descriptors. Everything here needs root, leaves
// the calling thread in its own network namespace, and throws Error.
namespace ng {

// A gate with no veth pair yet, in a user namespace of its own. That belongs to `worker`, whose processes may therefore
// use the gate's netlink sockets without holding any capability.
Fd make_gate(uid_t worker, gid_t group);
// Works again once the last set has been closed, as after a restart. The gate's nftables table stays meanwhile.
GateSockets open_gate(const Fd& gate);

// An empty network namespace, to hold a TAP device.
Fd make_network();
// Refuses a sandbox that has another way out. If it fails, no veth pair is left.
void plug(const Fd& gate, const Fd& sandbox, const VethEnd& end);
// False also once the sandbox's namespace is gone, which takes the veth pair with it.
bool is_plugged(const Fd& gate);
void unplug(const Fd& gate);  // if plugged

// Keeps a namespace alive without any process, by a bind mount on a new file.
void keep_network(const Fd& network, const std::string& path);
Fd open_network(const std::string& path);    // anyone's; throws if it is no network namespace
void drop_network(const std::string& path);  // undoes keep_network, or what there is of it

}  // namespace ng
