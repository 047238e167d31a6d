#pragma once

#include <vector>

#include "common/address.h"

namespace ng {

// Ordered from best to worst. An invented address stands for one name, which the upstream proxy resolves.
enum class AddressClass : uint8_t { kInvented, kPublic, kPrivate, kForbidden };

// The class that an address has on every machine, by the IANA special-purpose registries.
AddressClass classify(const Address& address);
// Whether no address of the range is public on every machine.
bool is_wholly_private(const Prefix& prefix);
bool holds_forbidden(const Prefix& prefix);  // leaving out embedded addresses

// What a gate knows of the network that it dials from.
struct Host {
  std::vector<Prefix> own;     // the host's own addresses, and its other local routes
  std::vector<Prefix> routed;  // where it has a route to
  std::vector<Prefix> treat_as_public;
  std::vector<Address> egress;   // source addresses, one for each family at most; with none, the kernel picks
  std::vector<Prefix> invented;  // with an upstream proxy

  AddressClass classify(const Address& address) const;
  // Whether a flow to the address could leave: there is a route, and `egress` covers its family.
  bool reaches(const Address& address) const;
  bool reaches(Family family) const;
  const Address* egress_for(Family family) const;

  bool operator==(const Host&) const = default;
};

}  // namespace ng
