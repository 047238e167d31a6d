#include "gate/reporter.h"

#include <fmt/format.h>

#include "common/limits.h"
#include "gate/wording.h"

namespace ng {

Reporter::Reporter(Loop& loop, Outputs& outputs, std::string sandbox)
    : loop_(loop), outputs_(outputs), sandbox_(std::move(sandbox)), flusher_(loop, [this] { flush(); }) {}

void Reporter::record(const Event& event) {
  const bool block = is_block(event.reason);
  if (block) ++totals_.blocks;
  Counters& counters = outputs_.counters;
  ++counters.events.at(static_cast<size_t>(event.reason));
  if (event.traffic) {
    ++counters.flows;
    counters.sent += event.traffic->sent;
    counters.received += event.traffic->received;
    ++totals_.flows;
    totals_.sent += event.traffic->sent;
    totals_.received += event.traffic->received;
  }
  const bool mishap =
      event.reason == Reason::kDialFailed || event.reason == Reason::kNote || event.reason == Reason::kCutShort;
  if (outputs_.notices && (block || mishap)) notify(event);
  if (!logs()) return;

  flusher_.by(loop_.now() + 1s);
  if (!event.traffic && outputs_.log->has_room(verdicts_)) {
    if (const auto found = repeats_.find(event); found != repeats_.end()) {
      ++found->second;
      return;
    }
    if (repeats_.size() < bound::kRepeatingEvents) repeats_.emplace(event, 0);
  }
  write(event, 1);
}

void Reporter::record_gap(std::string detail) { record({.reason = Reason::kRecordsLost, .detail = std::move(detail)}); }

// Each reason has its own cap, so that a flood of one kind cannot hide a block of another.
void Reporter::notify(const Event& event) {
  std::set<std::string>& shown = shown_[event.reason];
  if (shown.size() > bound::kNotices) return;
  const auto [subject, is_new] = shown.insert(subject_of(event));
  if (!is_new) return;
  const std::string_view line_end = outputs_.terminal ? "\r\n" : "\n";  // the command may have made it raw
  if (shown.size() > bound::kNotices) {
    outputs_.notices->add(
        notices_, fmt::format("namegate: more blocks of this kind ({}) are not shown; --log FILE records them{}",
                              text_of(event.reason), line_end));
    return;
  }
  outputs_.notices->add(notices_, notice_text(event, outputs_.colour).append(line_end));
  if (is_block(event.reason) && std::ranges::find(totals_.blocked, *subject) == totals_.blocked.end()) {
    totals_.blocked.push_back(*subject);
  }
}

void Reporter::write(const Event& event, uint64_t count) {
  LineQueue::Share& share = event.traffic ? flows_ : verdicts_;
  if (!outputs_.log->has_room(share)) {
    totals_.lost += count;
    outputs_.counters.lost_records += count;
    unreported_loss_ += count;
    return;
  }
  outputs_.log->add(share, log_line(event, sandbox_, count, std::chrono::system_clock::now()));
  ++totals_.records;
}

bool Reporter::flush() {
  if (!logs()) return true;
  for (const auto& [event, count] : std::exchange(repeats_, {})) {
    if (count > 0) write(event, count);
  }
  if (unreported_loss_ == 0) return true;
  if (!outputs_.log->has_room(verdicts_)) {
    flusher_.after(1s);
    return false;
  }
  write({.reason = Reason::kRecordsLost, .detail = "the log was too slow"}, std::exchange(unreported_loss_, 0));
  return true;
}

}  // namespace ng
