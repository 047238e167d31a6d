#pragma once

#include <functional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "policies/matcher.h"

namespace ng {

// Hosts that no target of some policies tells apart, so that asking the matcher about one answers for all: an exact
// name, or what is left of a wildcard or range once the more specific targets are taken out.
struct Region {
  struct Entry {
    const Policy* policy;
    const Target* target;
    const Rule* rule;  // none for a `deny` entry
  };

  Target host;                       // its ports mean nothing
  Name name;                         // one of its names; empty for addresses
  Address address;                   // or one of its addresses
  std::vector<Entry> covering;       // every `allow` and `deny` entry whose hosts include it, the most specific first
  std::vector<Ports::Range> slices;  // the ports of those, cut so that no target tells two ports of a slice apart

  bool is_named() const { return !name.empty(); }
  const Target* denial(const Policy& policy, Port port) const;
};

inline Port first_port(const Ports::Range& slice) { return {slice.first, slice.protocol}; }
inline Ports ports_of(const Ports::Range& slice) { return {slice.protocol, slice.first, slice.last}; }

// Visits every region that a target covers. Throws Error if that would take more than bound::kReviewSteps.
void for_each_region(const std::vector<const Policy*>& policies, const std::function<void(const Region&)>& visit);

// "", then every phase that a rule names.
std::set<std::string> phases_of(const std::vector<const Policy*>& policies);
// "namegate.toml:12", "--allow", or "preset pypi (namegate.toml:3)".
std::string place_of(const Policy& policy, const Target& target, const Rule* rule);
// Whether a rule that counts limits requests, by any key. A lock is no rule.
bool is_limited(const Verdict& verdict);
// The patterns in the `requests` of the rules that count.
std::vector<const RequestPattern*> patterns_of(const Verdict& verdict);
std::string_view text_of(Verify verify);

}  // namespace ng
