#pragma once

#include <absl/container/flat_hash_map.h>

#include <deque>
#include <functional>

#include "common/loop.h"
#include "resolver/host_names.h"

namespace ng {

// Tells a block from a miss along a search list. A client that wants `db` asks for db.a.test, db.b.test and db in turn,
// and only the whole series shows which refusal, if any, cost it something. So the record of a refusal that could be
// part of a series waits a moment; the reply does not. Every refusal is recorded under the name that was asked for, and
// becomes a kSearchMiss only if the rest of its series was seen.
class Searches {
 public:
  enum class Outcome : uint8_t {
    kPending,    // it went upstream
    kAnswered,   // the name has addresses or records
    kAbsent,     // it is allowed, and does not exist
    kUnanswered  // it was refused, failed or got an empty reply; the other family may still be pending
  };

  Searches(Loop& loop, const HostNames& names, std::function<void(const Event&)> record);

  void saw(const Name& name, Outcome outcome);
  void refused(const Name& name, Event block, const Matcher& matcher);
  // Under --ask: whether a name that no rule allows is a step towards another, or after another that was refused. An
  // invented address would end the search there, with the wrong name.
  bool is_step(const Name& name, const Matcher& matcher) const;
  // Behind a proxy, where no name is known not to exist: whether one that only a wildcard allows is such a step.
  bool is_step_to_allowed(const Name& name, const Matcher& matcher) const;
  // Records all that is waiting.
  void flush();

 private:
  enum class Mark : uint8_t {
    kAsked,        // for this very name
    kAbsent,       // the same, with that outcome
    kRefused,      // the same, by the rules
    kInNamespace,  // for this name in what is known to be the namespace that the pod searches
    kStem,         // for this name with a domain added
    kFound,        // for either, and it was answered
    kBusy,         // for either, and upstream had it until then
  };
  struct Held {
    Name name;
    Event block;
    Time since;
  };

  void mark(Mark kind, const Name& name, Time time);
  Time marked(Mark kind, const Name& name) const;
  bool is_near(Mark kind, const Name& name, const Held& held) const;
  bool is_listed(const Name& name, const Name& stem) const;
  std::vector<Name> stems_of(const Held& held) const;
  Name to_report(const Name& label, const Held& held) const;
  void release(Held held);
  void release_due();

  Loop& loop_;
  const HostNames& names_;
  std::function<void(const Event&)> record_;
  absl::flat_hash_map<size_t, Time> marks_;  // by the hash of kind and name
  absl::flat_hash_map<size_t, Time> older_marks_;
  std::deque<Held> held_;
  Timer timer_;
};

}  // namespace ng
