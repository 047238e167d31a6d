#pragma once

#include "resolver/answer.h"

namespace ng {

// What the host knows of names without asking a server. The launcher reads it (sandbox/name_files.h).
struct HostNames {
  std::string hosts;         // /etc/hosts, as lines of "NAME ADDRESS CANONICAL-NAME" in the order of their names
  bool hosts_last = false;   // nsswitch.conf puts DNS first
  std::vector<Name> copied;  // names in it whose addresses a sandbox may have from a copy of the file
  std::vector<Name> search;  // the search list, and after it the domains that were on it earlier
  uint64_t ndots = 1;        // a name with fewer dots is tried in those domains first

  // None unless /etc/hosts has the name. If it has, in either family, that is the whole answer, as it is for glibc.
  std::optional<Answer> find(const Question& question) const;
  // A name in each domain of the search list.
  std::vector<Name> expansions(const Name& name) const;
  // What a client may have been asked for, if it got this name by adding a domain of the list, or one of Kubernetes'.
  std::vector<Name> stems(const Name& name) const;

  bool operator==(const HostNames&) const = default;
};

inline bool is_one_label(const Name& name) { return !name.empty() && name.text().find('.') == std::string::npos; }

}  // namespace ng
