#include "review/learn.h"

#include <algorithm>

#include "common/error.h"
#include "formats/package_url.h"
#include "formats/policy_file.h"
#include "formats/preset.h"
#include "formats/private_flag.h"
#include "formats/text_file.h"
#include "policies/remedy.h"

namespace ng {
namespace {

constexpr size_t kMissedShown = 100;

std::vector<Target> targets_of(const Policy& policy) {
  std::vector<Target> targets;
  for (const Rule& rule : policy.rules) targets.insert(targets.end(), rule.targets.begin(), rule.targets.end());
  return targets;
}

// Whether the host has `requests` on its other ports, and this one is shut.
bool is_limited_elsewhere(const Matcher& matcher, const Name& name, Port port) {
  const Verdict verdict = matcher.judge(name, port);
  return verdict.reason == Reason::kWrongPort && verdict.limits_requests();
}

std::vector<Item> shut_web_ports(const Matcher& matcher) {
  std::vector<Item> found;
  for (const Rule& rule : matcher.policy().rules) {
    if (!rule.limits_requests() || !matcher.in_force(rule)) continue;
    for (const Target& target : rule.targets) {
      const auto name = target.kind == Target::Kind::kWildcard ? Name::parse("a." + target.name.text()) : target.name;
      for (const Port port : {Port{80}, Port{443}}) {
        if (name && is_limited_elsewhere(matcher, *name, port))
          found.push_back({fmt::format("{}:{}", target.host_text(), port.number)});
      }
    }
  }
  return found;
}

}  // namespace

Learner::Learner(PolicySource known, bool use_presets)
    : known_(std::move(known)), matcher_(read_policy(known_), known_.phase) {
  if (!use_presets || !known_.phase.empty()) return;  // a preset holds in every phase
  for (const std::string& name : preset_names()) {
    if (find_preset(name).rules.empty()) continue;
    Policy preset{.rules = expand_preset(name)};
    // A wildcard would add hosts, and a second rule for a host that is allowed already would change its conditions.
    const auto is_new = [&](const Target& each) {
      return each.kind == Target::Kind::kName && !matcher_.judge(each.name).allowed();
    };
    if (std::ranges::all_of(targets_of(preset), is_new)) presets_.try_emplace(name, std::move(preset));
  }
}

PolicySource Learner::source() const {
  PolicySource source = known_;
  source.any_public_name = true;
  std::vector<Item> hosts = shut_web_ports(matcher_);
  for (const auto& [name, preset] : presets_) {
    for (const Target& target : targets_of(preset.policy())) hosts.push_back({target.text()});
  }
  if (hosts.empty()) return source;
  PolicySource inspecting = source;
  inspecting.text = decode_text(known_.text) + "\n[[rule]]\nrequests = [\"* /**\"]\n" + toml_list("allow", hosts);
  try {
    read_policy(inspecting);
    return inspecting;
  } catch (const Error&) {  // its rules are written in a way that [[rule]] cannot add to: no preset will fit
    return source;
  }
}

void Learner::add(const LogRecord& record) {
  if (record.is_gap() || (seen_.size() >= bound::kReportRows && !record.name.empty())) {
    missed_.insert("some records were lost, so the policy may lack hosts: learn again with --policy");
    return;
  }
  if (record.download) return;  // its request has a record of its own
  const bool is_lookup = record.layer == "dns" || !record.port;
  const auto name = Name::parse(record.name);
  // As it would be refused once the policy is enforced.
  const Event block{.name = record.name,
                    .address = record.allowed ? std::nullopt : record.address,
                    .port = is_lookup ? std::nullopt : record.port};
  if (record.quiet || record.reason == "asked" || !matcher_.quieting(block).empty()) return;
  if (record.web_proxy) return miss(record, kNeverAllowProxy);
  if (record.reason == "note") return miss(record, record.detail);
  if (const auto package = PackageUrl::parse(record.package); package && !record.allowed)
    return miss(record, record.reason + ": " + package->text());
  const bool is_name =
      name && record.name.find_first_not_of("0123456789.", record.name.rfind('.') + 1) != std::string::npos;
  if (is_name && !is_lookup && !record.entry.empty()) return add_entry(record);
  if (is_name && !is_lookup && add_request(*name, record)) return;
  if (!record.allowed && !record.is_dial_failure()) return miss(record, record.reason);
  if (!is_name) return;
  if (is_lookup) {
    // A lookup that gave no address fails just as well if the name is not allowed.
    if (record.address && !matcher_.judge(*name).allowed()) seen_[*name];
    return;
  }
  if (matcher_.judge(*name, *record.port).allowed()) return;
  Seen& seen = seen_[*name];
  seen.ports = seen.ports | Ports(*record.port);
  if (record.method.empty()) return;
  seen.inspected = true;
  const auto path = RequestPath::parse(record.path);
  for (const auto& [preset, matcher] : presets_) {
    const Verdict verdict = matcher.judge(*name, *record.port);
    if (verdict.allowed() && !(path && verdict.allows_request(record.method, *path))) seen.unfit.insert(preset);
  }
}

// False unless the record is for a host whose requests are limited, and which is to stay so.
bool Learner::add_request(const Name& name, const LogRecord& record) {
  const Port port = *record.port;
  const bool is_missing = record.reason == "request_not_allowed" && matcher_.judge(name, port).limits_requests();
  const bool is_new_port = record.allowed && Ports::web().contains(port) && is_limited_elsewhere(matcher_, name, port);
  if (!is_missing && !is_new_port) return false;
  if (requests_.size() < bound::kReportRows) requests_[{name, port}];
  if (record.method.empty()) return true;
  const auto pattern = pattern_for(record.method, record.path);
  if (!pattern || request_count_ >= bound::kRequestPatterns / 2) {
    miss(record, pattern ? "too many requests; write a pattern with * or **" : "no pattern matches this request alone");
  } else if (requests_[{name, port}].insert(*pattern).second) {
    ++request_count_;
  }
  return true;
}

// For git_fetch, git_push or graphql_mutations.
void Learner::add_entry(const LogRecord& record) {
  const auto event = record.event();
  Remedy remedy = event ? remedy_for(*event, matcher_) : Remedy();
  if (!remedy.rule) return miss(record, remedy.words.empty() ? record.reason : remedy.words);
  if (entries_.size() >= bound::kRequestPatterns / 2) return miss(record, "too many entries; write one with *");
  entries_.try_emplace(toml_of(*remedy.rule), *remedy.rule);
}

void Learner::miss(const LogRecord& record, std::string_view why) {
  if (missed_.size() >= kMissedShown) return;
  const std::string port = record.port && record.layer != "dns" ? ":" + Ports(*record.port).text() : "";
  missed_.insert(fmt::format("{}{}{}{} ({})", record.method.empty() ? "" : record.method + " ", record.host(), port,
                             record.path, why));
}

bool Learner::fits(const Matcher& preset, const std::string& name) const {
  return std::ranges::all_of(targets_of(preset.policy()), [&](const Target& target) {
    const auto found = seen_.find(target.name);
    if (found == seen_.end()) return false;
    const Seen& seen = found->second;
    return seen.inspected && !seen.unfit.contains(name) && (seen.ports - target.ports).empty();
  });
}

Learner::Lesson Learner::lesson() const {
  Lesson lesson{.missed = {missed_.begin(), missed_.end()}};
  std::set<Name> folded;
  std::vector<std::pair<std::vector<Target>, std::string>> fitting;
  for (const auto& [name, preset] : presets_) {
    if (fits(preset, name)) fitting.emplace_back(targets_of(preset.policy()), name);
  }
  std::ranges::stable_sort(fitting, std::greater(), [](const auto& each) { return each.first.size(); });
  for (const auto& [targets, name] : fitting) {
    const size_t before = folded.size();
    for (const Target& target : targets) folded.insert(target.name);
    if (folded.size() > before) lesson.presets.push_back({name, find_preset(name).why});
  }
  for (const auto& [name, seen] : seen_) {
    if (folded.contains(name)) continue;
    if (seen.ports.empty())
      lesson.allow.push_back({name.text() + ":443", "only looked up; remove it if nothing needs that"});
    for (const Protocol protocol : {Protocol::kTcp, Protocol::kUdp}) {
      const SmallVector<Ports::Range> ranges = (seen.ports & Ports(protocol, 1, UINT16_MAX)).ranges();
      for (size_t at = 0; at < ranges.size(); at += 16) {
        Ports some;
        for (size_t i = at; i < std::min(at + 16, ranges.size()); ++i)
          some = some | Ports(protocol, ranges[i].first, ranges[i].last);
        lesson.allow.push_back({name.text() + ":" + some.text()});
      }
    }
  }
  std::string text = decode_text(known_.text);
  if (text.empty())
    text = "# Written by `namegate learn`: what one run reached. Review it before you rely on it.\nversion = 1\n";
  if (known_.phase.empty()) {
    text = with_items(with_items(text, "presets", lesson.presets), "allow", lesson.allow);
  } else if (!lesson.allow.empty()) {
    text += fmt::format("\n[[rule]]\nphases = [{}]\n{}", toml_string(known_.phase), toml_list("allow", lesson.allow));
  }
  for (const Item& item : lesson.allow) text += private_rule_text(matcher_.policy(), item.value, known_.phase);
  for (const auto& [to, patterns] : requests_) {
    if (patterns.empty()) {
      const std::string target = target_of({.name = to.first.text(), .port = to.second});
      if (lesson.missed.size() < kMissedShown) lesson.missed.push_back(target + " (no request to add for it)");
      continue;
    }
    lesson.rules.push_back(rule_for_requests(matcher_, to.first, to.second, {patterns.begin(), patterns.end()}));
    text += (text.ends_with('\n') ? "\n" : "\n\n") + toml_of(lesson.rules.back());
  }
  for (const auto& [toml, rule] : entries_) {
    lesson.rules.push_back(rule);
    text += (text.ends_with('\n') ? "\n" : "\n\n") + toml;
  }
  const bool crlf = known_.text.find("\r\n") != std::string::npos;
  for (const char c : text) lesson.text += c == '\n' && crlf ? "\r\n" : std::string(1, c);
  return lesson;
}

}  // namespace ng
