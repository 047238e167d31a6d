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
  // Whoever chooses only an IPv4 range has a client that refuses such addresses, and gets no IPv6 ones.
  explicit InventedAddresses(std::vector<Prefix> chosen = {});

  bool has(Family family) const { return static_cast<size_t>(family) < ranges_.size(); }
  // None for a new name, once a range or bound::kInventedNames is used up.
  std::optional<Address> give(const Name& name, Family family);
  std::optional<Address> find(const Name& name, Family family) const;
  const Name* name_at(const Address& address) const;  // the pointer lasts until the next give()

  std::span<const Name> names() const { return names_; }
  const std::vector<Prefix>& ranges() const { return ranges_; }

 private:
  const Prefix& range(Family family) const { return ranges_.at(static_cast<size_t>(family)); }
  Address numbered(uint32_t number, Family family) const;

  std::vector<Prefix> ranges_;  // by family
  std::vector<Name> names_;
  absl::flat_hash_map<Name, uint32_t> numbers_;  // from 1
};

}  // namespace ng
