#pragma once

#include <map>
#include <set>
#include <string>

#include "cli/policy/table.h"
#include "policies/web_proxy.h"
#include "review/summary.h"

namespace ng {

// What a gate would say of the most frequent blocks, and the rules that it would offer.
class Fixes {
 public:
  Fixes(const Policy& policy, const Summary::Incidents& blocks);  // the policy may be empty

  std::string words_for(const Summary::Incident& block) const;
  Cell cell_for(const Summary::Incident& block) const;    // with what is to be pasted set apart
  std::string rules(size_t most_bytes = SIZE_MAX) const;  // TOML

 private:
  std::string fix(const Event& block, const Matcher& matcher, bool knows_the_rule);

  std::map<Summary::Incident, std::string> words_;
  std::set<std::string> rules_;
  std::vector<WebProxy> proxies_;  // for a log that does not mark them
};

}  // namespace ng
