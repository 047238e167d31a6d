#pragma once

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <functional>
#include <optional>
#include <vector>

#include "common/address.h"
#include "common/limits.h"
#include "common/name.h"
#include "common/ports.h"

namespace ng {

// What one sandbox was told: which name was given which address, and until when. The kernel's sets are a copy of it.
// A pin whose time has passed is remembered, as lapsed, for clients that cache too long.
class PinTable {
 public:
  struct Pin {
    Time expiry;
    std::vector<Name> aliases;  // the CNAME targets that led to the address
    // An answer by way of other aliases may have promised longer. Since those are forgotten, and so cannot be judged
    // again, this is not carried over to another policy.
    Time promised;

    Time end() const { return std::max(expiry, promised); }
  };

  // An address in the kernel's sets for one Access. Pins of several names can share it.
  struct Element {
    size_t list = 0;       // index into port_lists()
    Time expiry;           // the latest of its pins
    Name holder;           // whose pin that is
    bool steered = false;  // in the set of lapsed addresses too
    bool unsent = false;   // a kAdd or kExtend for it awaits take_changes()
  };

  struct Change {
    enum class Kind : uint8_t { kAdd, kExtend, kSteer, kUnsteer };  // kAdd: the kernel cannot have it yet
    Kind kind;
    size_t list;
    Address address;
    Time expiry;
  };

  // Pins a name's address, or extends the pin; never shortens one. False if that would pass `limit` or a bound.
  bool pin(const Name& name, const Address& address, const Access& access, Pin pin, uint64_t limit, Time now);
  // Live or lapsed, by its end(). The pointer lasts until the next change.
  const Pin* find(const Name& name, const Address& address) const;
  const SmallVector<Element, 1>& elements(const Address& address) const;
  const std::vector<Access>& port_lists() const { return lists_; }
  size_t live_pins() const { return live_; }  // as of the last sweep
  void for_each(const std::function<void(const Name&, const Address&, const Pin&)>& visit) const;

  // Lets pins lapse, and forgets the oldest lapsed ones. It has nothing to do before next_sweep().
  void sweep(Time now);
  std::optional<Time> next_sweep() const { return next_sweep_; }

  // What the kernel has to be told since the last call, each element once.
  std::vector<Change> take_changes();
  // The changes that fill empty sets. Stands in for take_changes().
  std::vector<Change> take_everything(Time now);

  // The same pins under another policy: those that `access` leaves no port are gone.
  PinTable revised(const std::function<Access(const Name&, const Address&, const Pin&)>& access, Time now) const;

 private:
  struct Entry : Pin {
    bool live = false;
  };

  void sweep_by(Time time);

  absl::flat_hash_map<std::pair<Name, Address>, Entry> pins_;
  absl::flat_hash_map<Address, SmallVector<Element, 1>> elements_;
  std::vector<Access> lists_;
  std::vector<Change> changes_;
  size_t live_ = 0;
  std::optional<Time> next_sweep_;
  Time forgotten_until_;  // the kernel may hold an element that the pin table has forgotten until then
};

}  // namespace ng
