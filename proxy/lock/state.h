#pragma once

#include <map>
#include <set>

#include "common/clock.h"
#include "policies/lock.h"

namespace ng {

// What one gate has learned from its locked registries.
class LockState {
 public:
  // The entry for a request: by a link that a registry gave, or else by the table. A query counts only if the link has
  // one.
  std::optional<LockEntry> find(const LockIndex& lock, const Link& request) const;
  // Lets the link be fetched as `entry`, unless it has an entry already and this one has no digest. False if there is
  // no room for its host.
  bool learn(const LockIndex& lock, const Link& link, LockEntry entry, Time now);
  // Whether a link led to this host and port before that time.
  bool leads_to(const Link& link, Time time) const;

  std::set<std::string> mismatched;               // packages
  std::set<std::string> templates;                // whose links are known
  std::map<std::string, std::string> user_names;  // of HTTP Basic, by secret and host

 private:
  std::optional<LockEntry> find_exactly(const LockIndex& lock, const Link& request) const;

  absl::flat_hash_map<std::string, LockEntry> links_;
  absl::flat_hash_map<std::string, LockEntry> older_links_;
  size_t bytes_ = 0;  // of links_
  std::map<std::string, Time> places_;
};

}  // namespace ng
