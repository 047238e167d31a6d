#pragma once

#include <absl/container/node_hash_map.h>

#include <map>
#include <set>
#include <string>

#include "common/event.h"
#include "firewall/pin_table.h"
#include "gate/activity.h"
#include "gate/line_queue.h"
#include "gate/program_asker.h"
#include "gate/recent_notices.h"
#include "policies/web_proxy.h"

namespace ng {

// Where a worker's gates report. Each of the first three may be absent.
struct Outputs {
  std::optional<LineQueue> log;
  std::optional<LineQueue> notices;
  std::optional<ProgramAsker> programs;
  bool terminal = false;
  bool colour = false;
  Counters counters;
};

// What a gate has seen since it opened.
struct Totals {
  uint64_t blocks = 0;                  // but for the quiet ones
  std::vector<std::string> blocked;     // the distinct subjects that were shown
  std::vector<std::string> mismatched;  // the first packages that failed their hash
  uint64_t flows = 0;
  uint64_t sent = 0;
  uint64_t received = 0;
  uint64_t records = 0;  // handed to the log
  uint64_t lost = 0;     // for which it had no room
};

// One gate's events: each distinct block becomes a notice, at once; each event goes to the log, at once, and its
// repeats follow within a second as one record with a count. A block that has a `client` first waits a moment for the
// name of its program.
class Reporter {
 public:
  // `matcher` and `pins` are the gate's own, which it changes in place.
  Reporter(Loop& loop, Outputs& outputs, std::string sandbox, const std::shared_ptr<const Matcher>& matcher,
           const PinTable& pins, const Proxying& proxying, bool watched);
  ~Reporter();

  void record(const Event& event);
  // A client closes its socket on being refused, and can then no longer be named. So if this returns a callback, set it
  // to record and to refuse. It gets the block, with its program if that was found, in a later turn and within
  // bound::kProgramWait. If the gate closes first, the block is just recorded.
  std::function<void(const Event&)>* hold_for_program(const Event& block) {
    Unnamed* waiting = ask_for_program(block);
    return waiting ? &waiting->then : nullptr;
  }
  bool logs() const { return outputs_.log.has_value(); }
  // Events that could not even be counted.
  void record_gap(std::string detail);
  // For a gate that closes: writes all that is waiting. False if the log has no room for everything yet.
  bool flush();
  const Totals& totals() const { return totals_; }
  const RecentNotices& recent() const { return recent_; }  // empty unless the gate is `watched`
  // As the terminal gets it, under the rules of this moment.
  std::string notice(const Event& event, bool colour) const;

 private:
  struct Unnamed {
    Unnamed(Event block, Loop& loop, std::function<void()> on_late)
        : event(std::move(block)), patience(loop, std::move(on_late)) {}

    Event event;
    Timer patience;
    std::function<void(const Event&)> then;
  };

  Unnamed* ask_for_program(const Event& block);
  void release(uint64_t question, std::string program);
  bool is_quiet(const Event& event) const;
  void count(const Event& event);
  void tell(const Event& event);
  void notify(const Event& event);
  bool write_repeats();
  void write(const Event& event, uint64_t count);

  Loop& loop_;
  Outputs& outputs_;
  std::string sandbox_;
  const std::shared_ptr<const Matcher>& matcher_;
  const PinTable& pins_;
  const Proxying& proxying_;
  bool watched_;
  RecentNotices recent_;
  Totals totals_;
  TokenBucket namings_{bound::kProgramNamings, bound::kProgramNamingsPerSecond};
  std::map<uint64_t, Unnamed> unnamed_;  // by the question's number
  std::map<Reason, std::set<std::string>> shown_;
  absl::node_hash_map<Event, uint64_t> repeats_;  // not counting the first
  LineQueue::Share notices_;
  LineQueue::Share verdicts_;
  LineQueue::Share flows_;  // apart, so that a sandbox cannot hide where it went behind a flood of blocks
  uint64_t unreported_loss_ = 0;
  Timer flusher_;
};

}  // namespace ng
