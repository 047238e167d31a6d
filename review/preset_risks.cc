#include "review/preset_risks.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "common/error.h"
#include "formats/preset.h"
#include "formats/spelling.h"
#include "formats/syntax.h"
#include "review/explain.h"
#include "review/regions.h"
#include "review/request_kinds.h"

namespace ng {
namespace {

// What a rule that counts lets pass of a preset's writes. No preset's own requests are writes.
std::vector<std::string> writes_allowed(const Verdict& verdict, const Rule& rule, const Preset& preset) {
  if (!verdict.limits_requests()) return {"any request"};
  std::vector<std::string> allowed;
  if (rule.from_preset()) return allowed;
  const RequestPattern push = parse_pattern("POST /**/git-receive-pack");
  const RequestPattern graphql = parse_pattern("POST /**/graphql");
  const auto add_entries = [&](const RequestPattern& form, std::string_view what,
                               const std::vector<std::string>& texts) {
    const auto overlaps = [&](const RequestPattern& write) { return patterns_overlap(form, write); };
    if (!texts.empty() && std::ranges::any_of(preset.writes, overlaps))
      allowed.push_back(fmt::format("{} {}", what, join(texts)));
  };
  add_entries(push, "a push to", entry_texts(rule.git_push));
  add_entries(graphql, "the mutations", entry_texts(rule.graphql_mutations));
  const auto is_for_a_key = [&](const RequestPattern& each) {
    return (is_keyed(verdict, RequestKind::kPush) && push.covers(each)) ||
           (is_keyed(verdict, RequestKind::kGraphql) && graphql.covers(each));
  };
  if (!rule.requests) return allowed;
  for (const RequestPattern& pattern : *rule.requests) {
    const auto overlaps = [&](const RequestPattern& write) {
      return !is_for_a_key(write) && patterns_overlap(pattern, write);
    };
    if (!is_for_a_key(pattern) && std::ranges::any_of(preset.writes, overlaps)) allowed.push_back(text_of(pattern));
  }
  return allowed;
}

struct PresetUse {
  Preset preset;
  std::vector<const Target*> hosts;
  std::map<std::string, std::set<std::string>> exceptions;  // what passes and by which rule, and in which phases
  std::set<std::string> open_addresses;  // the places of rules that need no lookup, on a port of its hosts

  void add_open_addresses(const Matcher& matcher, const Region& region) {
    for (const Ports::Range& slice : region.slices) {
      const auto shares_port = [&](const Target* host) { return !(host->ports & ports_of(slice)).empty(); };
      if (std::ranges::none_of(hosts, shares_port)) continue;
      const Destination to{region.address, AddressClass::kPublic, first_port(slice)};
      const Verdict verdict = rehearse(matcher, region.name, to.port, to).verdict;
      if (!verdict.allowed()) continue;
      for (const auto& [target, rule] : verdict.matches) {
        open_addresses.insert(place_of(matcher.policy(), *target, rule));
      }
    }
  }

  void add_exceptions(const Matcher& matcher, const Region& region) {
    if (preset.writes.empty()) return;
    if (!region.is_named()) return add_open_addresses(matcher, region);
    if (std::ranges::none_of(hosts, [&](const Target* host) { return host->covers(region.name); })) return;
    std::map<std::pair<std::string, std::string>, Ports> found;
    for (const Ports::Range& slice : region.slices) {
      const Verdict verdict = rehearse(matcher, region.name, first_port(slice), std::nullopt).verdict;
      if (!verdict.allowed()) continue;
      for (const auto& [target, rule] : verdict.matches) {
        for (const std::string& what : writes_allowed(verdict, *rule, preset)) {
          Ports& ports = found[{what, place_of(matcher.policy(), *target, rule)}];
          ports = ports | ports_of(slice);
        }
      }
    }
    for (const auto& [key, ports] : found) {
      const auto& [what, place] = key;
      const std::string text = fmt::format("{} allows {} on {}:{}", place, what, region.host.host_text(), ports.text());
      exceptions[text].insert(matcher.phase());
    }
  }

  std::vector<std::string> risks() const {
    std::vector<std::string> all = preset.risks;
    if (!open_addresses.empty()) {
      all.back() += fmt::format(", unless the host is at an address allowed by {}", fmt::join(open_addresses, ", "));
    }
    if (!exceptions.empty()) all.pop_back();
    for (const auto& [text, phases] : exceptions) {
      std::string when;
      for (const std::string& phase : phases) when += (when.empty() ? " in phase " : ", ") + phase;
      all.push_back(fmt::format("{}, and {}{}", kAnyoneWrites, text, phases.contains("") ? "" : when));
    }
    return all;
  }
};

}  // namespace

std::vector<WayOut> preset_risks(const Policy& policy) {
  std::map<std::string, PresetUse> uses;
  for (const Rule& rule : policy.rules) {
    const auto is_locked = [&](const LockedRegistry& each) { return rule.origin == "preset " + each.ecosystem; };
    if (!rule.from_preset() || std::ranges::any_of(policy.lock.registries, is_locked)) continue;
    PresetUse& use = uses[rule.origin];
    if (use.hosts.empty()) use.preset = find_preset(rule.origin.substr(rule.origin.find(' ')));
    for (const Target& target : rule.targets) use.hosts.push_back(&target);
  }
  if (uses.empty()) return {};
  for (const std::string& phase : phases_of({&policy})) {
    const Matcher matcher(policy, phase);
    for_each_region({&policy}, [&](const Region& region) {
      for (auto& [origin, use] : uses) use.add_exceptions(matcher, region);
    });
  }
  std::map<std::string, std::vector<std::string>> origins;
  for (const auto& [origin, use] : uses) {
    for (const std::string& risk : use.risks()) origins[risk].push_back(origin);
  }
  std::vector<WayOut> all;
  all.reserve(origins.size());
  for (auto& [risk, names] : origins) all.push_back({risk, std::move(names)});
  return all;
}

}  // namespace ng
