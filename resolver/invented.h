#pragma once

#include <absl/container/flat_hash_map.h>

#include <span>
#include <vector>

#include "common/address.h"
#include "common/name.h"

namespace ng {

// Addresses of the gate's own making, for names that are not to be looked up yet. A name has one in each family for as
// long as the gate lives, and no address ever stands for a second name.
class InventedAddresses {
 public:
  // The usual ranges are reserved (RFC 1112) or the veth pair's own, so they shadow no real destination.
  explicit InventedAddresses(const Prefix& v4 = Prefix::parse("247.0.0.0/16"),
                             const Prefix& v6 = Prefix::parse("fd6e:6761:7465:1::/112"))
      : ranges_{v4, v6} {}

  // None for a new name, once a range or bound::kInventedNames is used up.
  std::optional<Address> give(const Name& name, Family family);
  std::optional<Address> find(const Name& name, Family family) const;
  const Name* name_at(const Address& address) const;  // the pointer lasts until the next give()

  std::span<const Name> names() const { return names_; }
  const std::array<Prefix, 2>& ranges() const { return ranges_; }

 private:
  const Prefix& range(Family family) const { return ranges_.at(static_cast<size_t>(family)); }
  Address numbered(uint32_t number, Family family) const;

  std::array<Prefix, 2> ranges_;
  std::vector<Name> names_;
  absl::flat_hash_map<Name, uint32_t> numbers_;  // from 1
};

}  // namespace ng
