#include "resolver/searches.h"

#include <absl/hash/hash.h>

#include <algorithm>

#include "policies/admission.h"

namespace ng {
namespace {

// Whether the name is STEM.NAMESPACE.svc.DOMAIN.
bool adds_namespace(const Name& name, const Name& stem) {
  const size_t dot = name.text().find('.', stem.text().size() + 1);
  return dot != std::string::npos && std::string_view(name.text()).substr(dot).starts_with(".svc.");
}

}  // namespace

Searches::Searches(Loop& loop, const HostNames& names, std::function<void(const Event&)> record)
    : loop_(loop), names_(names), record_(std::move(record)), timer_(loop, [this] { release_due(); }) {}

void Searches::mark(Mark kind, const Name& name, Time time) {
  if (marks_.size() >= bound::kSearchMarks) older_marks_ = std::exchange(marks_, {});
  marks_[absl::HashOf(kind, name)] = time;
}

Time Searches::marked(Mark kind, const Name& name) const {
  for (const auto* marks : {&marks_, &older_marks_}) {
    if (const auto found = marks->find(absl::HashOf(kind, name)); found != marks->end()) return found->second;
  }
  return Time::min();
}

bool Searches::is_near(Mark kind, const Name& name, const Held& held) const {
  return marked(kind, name) >= held.since - bound::kSearchStep;
}

void Searches::saw(const Name& name, Outcome outcome) {
  const Time now = loop_.now();
  std::vector<Name> stems = names_.stems(name);
  if (outcome != Outcome::kPending) mark(Mark::kAsked, name, now);
  if (outcome == Outcome::kAbsent) mark(Mark::kAbsent, name, now);
  for (const Name& stem : stems) {
    mark(Mark::kStem, stem, now);
    if (adds_namespace(name, stem) && (outcome == Outcome::kAnswered || is_listed(name, stem))) {
      mark(Mark::kInNamespace, stem, now);
    }
  }
  if (outcome == Outcome::kUnanswered || (stems.empty() && held_.empty() && !is_one_label(name))) return;
  stems.push_back(name);
  for (const Name& stem : stems) {
    if (outcome == Outcome::kAnswered) mark(Mark::kFound, stem, now);
    mark(Mark::kBusy, stem, outcome == Outcome::kPending ? now + bound::kUpstreamWait : now);
  }
}

void Searches::refused(const Name& name, Event block, const Matcher& matcher) {
  saw(name, Outcome::kUnanswered);
  mark(Mark::kRefused, name, loop_.now());
  const auto may_find = [&](const Name& longer) { return is_one_label(name) || matcher.judge(longer).allowed(); };
  const bool may_go_on = block.reason == Reason::kNotAllowed && std::ranges::any_of(names_.expansions(name), may_find);
  if (!may_go_on && names_.stems(name).empty()) return record_(block);
  held_.push_back({name, std::move(block), loop_.now()});
  timer_.by(loop_.now() + bound::kSearchStep);
  if (held_.size() <= bound::kHeldRefusals) return;
  release(std::move(held_.front()));
  held_.pop_front();
}

bool Searches::is_listed(const Name& name, const Name& stem) const {
  return std::ranges::count(names_.expansions(stem), name) > 0;
}

// A name that had a domain added in its turn was given in full, however it ends. So was one in a second namespace.
std::vector<Name> Searches::stems_of(const Held& held) const {
  if (is_near(Mark::kStem, held.name, held)) return {};
  std::vector<Name> stems = names_.stems(held.name);
  std::erase_if(stems, [&](const Name& stem) {
    return adds_namespace(held.name, stem) && is_near(Mark::kInNamespace, stem, held) && !is_listed(held.name, stem);
  });
  return stems;
}

bool Searches::is_step(const Name& name, const Matcher& matcher) const {
  const Held asked{name, {}, loop_.now()};
  const auto is_allowed = [&](const Name& other) { return matcher.judge(other).allowed(); };
  const auto was_refused = [&](const Name& other) { return other != name && is_near(Mark::kRefused, other, asked); };
  // A wildcard over a search domain covers every name with that domain added, and so says nothing of this one.
  const auto is_named = [&](const Name& other) {
    return is_allowed(other) && matcher.judge(other).matches.front().target->kind == Target::Kind::kName;
  };
  const std::vector<Name> longer = names_.expansions(name);
  if (std::ranges::any_of(longer, is_named)) return true;
  if (is_one_label(name)) return !names_.find({name}) && std::ranges::any_of(longer, was_refused);

  std::vector<Name> stems = stems_of(asked);
  std::erase_if(stems, [&](const Name& stem) { return !is_listed(name, stem); });
  if (stems.empty()) return false;
  const Name& stem = *std::ranges::min_element(stems, {}, [](const Name& each) { return each.text().size(); });
  if (is_near(Mark::kAsked, stem, asked)) return true;
  if (std::cmp_greater_equal(std::ranges::count(stem.text(), '.'), names_.ndots)) return false;  // it would be first
  if (!is_one_label(stem) || names_.find({stem}) || !may_ask(matcher, stem)) return true;
  const std::vector<Name> series = names_.expansions(stem);
  return std::ranges::any_of(series, was_refused) ||
         std::any_of(std::ranges::find(series, name), series.end(), is_allowed);
}

bool Searches::is_step_to_allowed(const Name& name, const Matcher& matcher) const {
  const auto allowed_by = [&](const Name& each) {
    const Verdict verdict = matcher.judge(each);
    return verdict.allowed() ? std::optional(verdict.matches.front().target->kind) : std::nullopt;
  };
  const auto is_wanted = [&](const Name& stem) {
    const auto kind = is_one_label(stem) ? std::nullopt : allowed_by(stem);
    if (kind != Target::Kind::kAnyName) return kind.has_value();
    return !is_listed(name, stem) || std::cmp_less(std::ranges::count(stem.text(), '.'), names_.ndots);
  };
  return allowed_by(name) != Target::Kind::kName && std::ranges::any_of(stems_of({name, {}, loop_.now()}), is_wanted);
}

// Of a series for one label, the refused name that would help most if it were allowed.
Name Searches::to_report(const Name& label, const Held& held) const {
  if (names_.find({label})) return label;
  for (const Name& longer : names_.expansions(label)) {
    if (is_near(Mark::kRefused, longer, held)) return longer;
  }
  return label;
}

void Searches::release(Held held) {
  const Name& name = held.name;
  const bool denied = held.block.reason == Reason::kDenied;
  const auto miss = [&](const Name& stem) {
    held.block.reason = Reason::kSearchMiss;
    held.block.detail = "in a search for " + stem.text();
    record_(held.block);
  };
  if (!denied && (is_near(Mark::kFound, name, held) || (is_one_label(name) && to_report(name, held) != name))) {
    return miss(name);
  }
  for (const Name& stem : stems_of(held)) {
    const bool asked = is_near(Mark::kAsked, stem, held);
    if (!denied && is_near(Mark::kFound, stem, held)) return miss(stem);
    if (!asked || (is_one_label(stem) && (denied || to_report(stem, held) == name))) continue;
    if (is_near(Mark::kAbsent, stem, held) && !is_one_label(stem)) {
      record_({.layer = Layer::kDns,
               .reason = Reason::kNote,
               .name = stem.text(),
               .detail = "there is no such name; if it is short for one in a search domain, allow that one in full"});
    }
    return miss(stem);
  }
  record_(held.block);
}

void Searches::release_due() {
  for (Held& held : std::exchange(held_, {})) {
    Time last = std::max(held.since, marked(Mark::kBusy, held.name));
    for (const Name& stem : stems_of(held)) last = std::max(last, marked(Mark::kBusy, stem));
    if (loop_.now() >= std::min(last + bound::kSearchStep, held.since + bound::kSearchWait)) {
      release(std::move(held));
    } else {
      held_.push_back(std::move(held));
    }
  }
  if (!held_.empty()) timer_.after(milliseconds(bound::kSearchStep) / 4);
}

void Searches::flush() {
  for (Held& held : std::exchange(held_, {})) release(std::move(held));
}

}  // namespace ng
