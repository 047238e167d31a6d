#pragma once

#include <absl/container/node_hash_map.h>

#include <map>
#include <set>
#include <string>

#include "common/event.h"
#include "gate/activity.h"
#include "gate/line_queue.h"

namespace ng {

// Where a worker's gates report. Either queue may be absent.
struct Outputs {
  std::optional<LineQueue> log;
  std::optional<LineQueue> notices;
  bool terminal = false;
  bool colour = false;
  Counters counters;
};

// What a gate has seen since it opened.
struct Totals {
  uint64_t blocks = 0;
  std::vector<std::string> blocked;  // the distinct subjects that were shown
  uint64_t flows = 0;
  uint64_t sent = 0;
  uint64_t received = 0;
  uint64_t records = 0;  // handed to the log
  uint64_t lost = 0;     // for which it had no room
};

// One gate's events: each distinct block becomes a notice, at once; each event goes to the log, at once, and its
// repeats follow within a second as one record with a count.
class Reporter {
 public:
  Reporter(Loop& loop, Outputs& outputs, std::string sandbox);

  void record(const Event& event);
  bool logs() const { return outputs_.log.has_value(); }
  // Events that could not even be counted.
  void record_gap(std::string detail);
  // Writes the repeats that are waiting. False if the log has no room for everything yet.
  bool flush();
  const Totals& totals() const { return totals_; }

 private:
  void notify(const Event& event);
  void write(const Event& event, uint64_t count);

  Loop& loop_;
  Outputs& outputs_;
  std::string sandbox_;
  Totals totals_;
  std::map<Reason, std::set<std::string>> shown_;
  absl::node_hash_map<Event, uint64_t> repeats_;  // not counting the first
  LineQueue::Share notices_;
  LineQueue::Share verdicts_;
  LineQueue::Share flows_;  // apart, so that a sandbox cannot hide where it went behind a flood of blocks
  uint64_t unreported_loss_ = 0;
  Timer flusher_;
};

}  // namespace ng
