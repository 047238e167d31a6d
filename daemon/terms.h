#pragma once

#include "daemon/messages.h"
#include "formats/policy_file.h"
#include "gate/orders.h"

namespace ng {

// What a live sandbox may do, and what that can be changed to. Its CA and placeholders were handed over at the start,
// so no later policy may need more than they cover.
struct Terms {
  PolicySource policy;
  std::map<std::string, Time> grants;  // by target
  std::vector<std::string> vouched;    // the names at and below which its CA is good, or "*"
  std::vector<std::string> secrets;

  static Terms first(PolicySource source, const Policy& policy);

  PolicySource in_force() const;  // with the grants
  Rules rules() const;
  std::optional<Time> next_expiry() const;
  Terms as_of(Time now) const;

  // Both throw Error unless the result can be put in force.
  Terms updated(const api::Update& update) const;
  Terms granted(const api::Grant& grant, Time now) const;
};

}  // namespace ng
