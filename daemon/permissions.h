#pragma once

#include <set>

#include "daemon/messages.h"
#include "formats/policy_file.h"
#include "gate/orders.h"

namespace ng {

// What a live sandbox may do, and what that can be changed to. Its CA and placeholders were handed over at the start,
// so no later policy may need more than they cover.
struct Permissions {
  PolicySource source;
  PackedPolicy compiled;               // empty if the source comes from an earlier daemon's state
  std::map<std::string, Time> grants;  // by target. The worker ends each, so some here may be over
  std::set<std::string> answered;      // those of them that came from `watch`
  std::vector<std::string> ca_names;   // the names at and below which its CA is good, or "*"
  std::vector<std::string> secrets;

  static Permissions initial(PolicySource source, const Policy& policy);

  // Compiles the source if that has not been done yet. Throws Error.
  Rules rules();
  std::map<std::string, Time> live_grants(Time now) const;

  // Both throw Error unless the result can be put in force.
  Permissions updated(const api::Update& update, Time now) const;
  Permissions granted(const api::Grant& grant, Time now) const;
};

}  // namespace ng
