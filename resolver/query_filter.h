#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include "resolver/answer.h"

namespace ng {

// Whether clients ask this of a host as a matter of course, and do without it. `allowed`: the name itself is that host.
bool is_routine(const Query& query, bool allowed);

// Decides which of a sandbox's queries deserve a lookup, and keeps the budgets for that.
class QueryFilter {
 public:
  struct Refusal {
    Reply reply;
    std::optional<Event> block;  // or a note; none for what clients ask as a matter of course
  };

  explicit QueryFilter(const Limits& limits);
  // None if the query may be answered from the cache or upstream; it then has a name, and a family or a record type.
  std::optional<Refusal> check(const Query& query, const Matcher& matcher, const Host& host, Time now);
  // For a lookup that the gate makes on the sandbox's behalf.
  bool take_query(Time now) { return queries_.take(now); }

 private:
  bool affords(const Question& question, const Target& target, Time now);

  TokenBucket queries_;
  TokenBucket new_names_;  // in bits
  double most_bits_;
  uint64_t reserve_;
  bool counts_names_;
  absl::flat_hash_set<Question> known_;              // paid for; A and AAAA count as one
  absl::flat_hash_map<Name, uint64_t> names_under_;  // each wildcard
};

}  // namespace ng
