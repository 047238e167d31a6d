#include "gate/reporter.h"

#include <absl/strings/str_replace.h>
#include <fmt/format.h>

#include "common/limits.h"
#include "common/veth.h"
#include "gate/wording.h"
#include "policies/remedy.h"

namespace ng {
namespace {

// Events of one reason that have the same are shown once.
std::string distinct_subject(const Event& event) {
  const bool of_host = event.reason == Reason::kNote && event.layer == Layer::kHttp && event.method.empty();
  return subject_of(event) + (of_host ? event.detail : "");
}

}  // namespace

Reporter::Reporter(Loop& loop, Outputs& outputs, std::string sandbox, const std::shared_ptr<const Matcher>& matcher,
                   const PinTable& pins, const Proxying& proxying, bool watched)
    : loop_(loop),
      outputs_(outputs),
      sandbox_(std::move(sandbox)),
      matcher_(matcher),
      pins_(pins),
      proxying_(proxying),
      watched_(watched),
      flusher_(loop, [this] { write_repeats(); }) {}

Reporter::~Reporter() {
  for (const auto& [question, waiting] : unnamed_) outputs_.programs->forget(question);
}

void Reporter::record(const Event& event) {
  if (ask_for_program(event)) return;
  const bool quiet = is_quiet(event);
  const bool web_proxy = event.web_proxy || is_for_web_proxy(event, proxying_.known);
  if (!quiet && !web_proxy && !event.client) return tell(event);
  Event told = event;
  told.quiet = quiet;
  told.web_proxy = web_proxy;
  told.client.reset();  // or no two would be repeats
  tell(told);
}

bool Reporter::is_quiet(const Event& event) const {
  if (!is_block(event.reason) || event.reason == Reason::kHashMismatch) return false;
  return event.quiet || !matcher_->quieting(event).empty();
}

void Reporter::count(const Event& event) {
  std::vector<std::string>& mismatched = totals_.mismatched;
  if (event.reason == Reason::kHashMismatch && mismatched.size() < bound::kNotices &&
      std::ranges::count(mismatched, event.package) == 0) {
    mismatched.push_back(event.package);
  }
  if (is_block(event.reason) && !event.quiet) ++totals_.blocks;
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
}

// Only if someone will read the name.
Reporter::Unnamed* Reporter::ask_for_program(const Event& block) {
  if (!block.client || !is_block(block.reason) || !outputs_.programs) return nullptr;
  const bool is_lookup = block.layer == Layer::kDns;
  const std::optional<Address>& address = block.invented ? block.invented : block.address;
  if (!is_lookup && !(address && block.port)) return nullptr;
  if (!logs() && !watched_) {
    const std::set<std::string>& shown = shown_[block.reason];
    if (shown.size() >= bound::kNotices || shown.contains(subject_of(block))) return nullptr;
    if (is_quiet(block)) return nullptr;
  }
  if (!namings_.take(loop_.now())) return nullptr;
  const Endpoint peer = is_lookup ? Endpoint{.port = veth::kDnsPort} : Endpoint{*address, block.port->number};
  const uint64_t question = outputs_.programs->ask({.asked = loop_.now(), .client = *block.client, .peer = peer},
                                                   sandbox_, std::bind_front(&Reporter::release, this));
  if (question == 0) return nullptr;
  const auto on_late = [this, question] {
    outputs_.programs->pause();
    release(question, "");
  };
  Unnamed& waiting = unnamed_.try_emplace(question, block, loop_, on_late).first->second;
  waiting.patience.after(bound::kProgramWait);
  return &waiting;
}

void Reporter::release(uint64_t question, std::string program) {
  outputs_.programs->forget(question);
  const auto waiting = unnamed_.extract(question);
  Unnamed& named = waiting.mapped();
  named.event.client.reset();
  named.event.program = std::move(program);
  named.then ? named.then(named.event) : record(named.event);
}

void Reporter::tell(const Event& event) {
  count(event);
  const bool mishap =
      is_dial_failure(event.reason) || event.reason == Reason::kNote || event.reason == Reason::kCutShort;
  const bool is_news = !event.quiet && (is_block(event.reason) || mishap);
  if (outputs_.notices && (is_news || (event.reason == Reason::kAsked && event.port))) notify(event);
  if (watched_ && is_news) recent_.add(distinct_subject(event), event);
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
  const auto [subject, is_new] = shown.insert(distinct_subject(event));
  if (!is_new) return;
  const char* const line_end = outputs_.terminal ? "\r\n" : "\n";  // the command may have made it raw
  if (shown.size() > bound::kNotices) {
    outputs_.notices->add(
        notices_, fmt::format("namegate: more blocks of this kind ({}) are not shown; --log FILE records them{}",
                              text_of(event.reason), line_end));
    return;
  }
  outputs_.notices->add(notices_, absl::StrReplaceAll(notice(event, outputs_.colour), {{"\n", line_end}}));
  if (is_block(event.reason) && std::ranges::find(totals_.blocked, *subject) == totals_.blocked.end()) {
    totals_.blocked.push_back(*subject);
  }
}

std::string Reporter::notice(const Event& event, bool colour) const {
  std::vector<Pin> pins;
  if (const auto address = event.address ? event.address : event.invented) pins_.pins_of(*address, Name(), pins);
  return notice_text(event, fix_for(event, *matcher_, pins), colour);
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
  while (!unnamed_.empty()) {
    unnamed_.begin()->second.then = nullptr;
    release(unnamed_.begin()->first, "");
  }
  return write_repeats();
}

bool Reporter::write_repeats() {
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
