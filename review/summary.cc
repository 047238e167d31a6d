#include "review/summary.h"

#include <algorithm>

#include "common/text.h"
#include "review/regions.h"

namespace ng {
namespace {

constexpr int64_t kTimelineSteps = 120;

void add_up(uint64_t& total, uint64_t more) { total += std::min(more, UINT64_MAX - total); }

void add_to_timeline(Summary& summary, const LogRecord& record) {
  summary.first = std::min(summary.first, record.time);
  summary.last = std::max(summary.last, record.time);
  while ((summary.last - summary.first) / summary.step >= kTimelineSteps) {
    summary.step *= 2;
    for (const auto& [start, moment] : std::exchange(summary.timeline, {})) {
      Summary::Moment& wider = summary.timeline[start - (start % summary.step)];
      add_up(wider.allowed, moment.allowed);
      add_up(wider.blocked, moment.blocked);
    }
  }
  Summary::Moment& moment = summary.timeline[record.time - (record.time % summary.step)];
  if (!record.quiet && !record.is_note()) add_up(record.allowed ? moment.allowed : moment.blocked, record.count);
}

}  // namespace

void Summary::add(const LogRecord& record) {
  if (record.is_gap()) return add_up(lost, record.count);
  ++records;
  if (record.reason == "search_miss") return;
  add_to_timeline(*this, record);
  const auto row = [&](auto& table, const auto& key) {
    const bool fits = table.size() < bound::kReportRows || table.contains(key);
    if (!fits) ++left_out;
    return fits ? &table[key] : nullptr;
  };
  const Destination destination{record.host(), record.layer == "dns" ? std::nullopt : record.port};
  if (!record.allowed || record.is_note() || record.reason == "dial_failed") {
    Incidents& kind = !record.allowed ? (record.quiet ? quiet_blocks : blocks) : record.is_note() ? notes : failures;
    const Incident incident{destination,    record.method.empty() ? "" : record.method + " " + record.path,
                            record.layer,   record.reason,
                            record.program, record.is_note() ? record.detail : ""};
    if (Tally* tally = row(kind, incident)) {
      if (!tally->first && !record.allowed) tally->first = record.event();
      add_up(tally->count, record.count);
    }
    if (!record.ends_flow) return;
  }
  if (Use* use = row(uses, destination)) {
    if (record.ends_flow || !destination.port) add_up(use->flows, record.count);
    add_up(use->sent, record.sent);
    add_up(use->received, record.received);
  }
  if (record.secret.empty()) return;
  for (const std::string_view name : split(record.secret, ',')) {
    if (uint64_t* count = row(secrets, std::pair(std::string(name), destination.host))) add_up(*count, record.count);
  }
}

std::vector<Match> unused_targets(const Summary& summary, const Policy& policy) {
  std::set<Summary::Destination> reached;
  for (const auto& [destination, use] : summary.uses) reached.insert(destination);
  for (const auto& [incident, tally] : summary.failures) reached.insert(incident.destination);
  std::set<std::pair<size_t, size_t>> used;  // each matcher has its own copy of the policy, so by position
  for (const std::string& phase : phases_of({&policy})) {
    const Matcher matcher(policy, phase);
    for (auto at = reached.begin(); at != reached.end(); ++at) {
      const auto& [host, port] = *at;
      // A lookup counts only if no flow followed it, which would tell which of the name's ports is needed.
      if (!port && std::next(at) != reached.end() && std::next(at)->host == host) continue;
      Verdict verdict;
      if (const auto address = Address::parse(host)) {
        if (port) verdict = matcher.judge(*address, *port, AddressClass::kPublic);
      } else if (const auto name = Name::parse(host)) {
        verdict = port ? matcher.judge(*name, *port) : matcher.judge(*name);
      }
      if (!verdict.allowed()) continue;
      for (const Match& match : verdict.matches) {
        used.emplace(match.rule - matcher.policy().rules.data(), match.target - match.rule->targets.data());
      }
    }
  }
  std::vector<Match> unused;
  for (size_t r = 0; r < policy.rules.size(); ++r) {
    for (size_t t = 0; t < policy.rules[r].targets.size(); ++t) {
      if (!used.contains({r, t})) unused.push_back({&policy.rules[r].targets[t], &policy.rules[r]});
    }
  }
  return unused;
}

std::vector<const Target*> unused_quiet(const Summary& summary, const Policy& policy) {
  const Matcher matcher(Policy{.quiet = policy.quiet});
  std::set<size_t> used;
  for (const Summary::Incidents* blocks : {&summary.blocks, &summary.quiet_blocks}) {
    for (const auto& [incident, tally] : *blocks) {
      if (!tally.first) continue;
      for (const Match& match : matcher.quieting(*tally.first))
        used.insert(match.target - matcher.policy().quiet.data());
    }
  }
  std::vector<const Target*> unused;
  for (size_t i = 0; i < policy.quiet.size(); ++i) {
    if (!used.contains(i)) unused.push_back(&policy.quiet[i]);
  }
  return unused;
}

}  // namespace ng
