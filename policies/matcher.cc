#include "policies/matcher.h"

#include <algorithm>

namespace ng {
namespace {

using MatchTiers = SmallVector<const SmallVector<Match>*>;

Verify verify_of(const Match& match, Port port) {
  if (match.rule->verify) return *match.rule->verify;
  if (match.target->kind == Target::Kind::kAddresses) return Verify::kAddress;
  if (port == Port{443}) return Verify::kSni;
  if (port == Port{80}) return Verify::kHost;
  return match.rule->requests ? Verify::kEither : Verify::kAddress;
}

Verdict decide(const MatchTiers& allow, const MatchTiers& deny, Port port) {
  for (const auto* tier : deny) {
    for (const Match& match : *tier) {
      if (match.target->ports.contains(port)) return {Reason::kDenied, {match}};
    }
  }
  for (const auto* tier : allow) {
    Verdict verdict{Reason::kAllowed};
    for (const Match& match : *tier) {
      if (!match.target->ports.contains(port)) continue;
      verdict.matches.push_back(match);
      verdict.verify = std::max(verdict.verify, verify_of(match, port));
    }
    if (!verdict.matches.empty()) return verdict;
  }
  return allow.empty() ? Verdict{} : Verdict{Reason::kWrongPort, *allow.front()};
}

bool opens_private(const Match& match, const Address& address) {
  if (match.target->kind == Target::Kind::kAddresses) {
    return match.target->prefix == Prefix(address) || is_wholly_private(match.target->prefix);
  }
  return std::ranges::any_of(match.rule->private_ranges, [&](const Prefix& range) { return range.contains(address); });
}

Verdict with_class(Verdict verdict, const Address& address, AddressClass address_class) {
  if (address_class == AddressClass::kForbidden) {
    verdict.reason = Reason::kForbiddenAddress;
  } else if (address_class == AddressClass::kPrivate && verdict.allowed() &&
             std::ranges::none_of(verdict.matches, [&](const Match& match) { return opens_private(match, address); })) {
    verdict.reason = Reason::kPrivateAddress;
  }
  return verdict;
}

// Cuts the ports of `allow` into runs that no target, and no default of `verify`, tells apart.
SmallVector<Ports::Range> uniform_runs(const MatchTiers& allow, const MatchTiers& deny,
                                       const std::vector<Secret>& secrets) {
  SmallVector<int, 16> cuts{80, 81, 443, 444, 65536};
  const auto cut_at = [&](const Ports& ports) {
    for (const Ports::Range& range : ports.ranges()) cuts.insert(cuts.end(), {range.first, range.last + 1});
  };
  Ports allowed;
  for (const auto* tier : allow) {
    for (const Match& match : *tier) {
      allowed = allowed | match.target->ports;
      cut_at(match.target->ports);
    }
  }
  for (const auto* tier : deny) {
    for (const Match& match : *tier) cut_at(match.target->ports);
  }
  for (const Secret& secret : secrets) {
    for (const Target& host : secret.hosts) cut_at(host.ports);
  }
  std::ranges::sort(cuts);
  SmallVector<Ports::Range> runs;
  for (const Ports::Range& range : allowed.ranges()) {
    for (int first = range.first; first <= range.last; first = runs.back().last + 1) {
      const int last = std::min<int>(range.last, *std::ranges::upper_bound(cuts, first) - 1);
      runs.push_back({range.protocol, static_cast<uint16_t>(first), static_cast<uint16_t>(last)});
    }
  }
  return runs;
}

Ports ports_of(const MatchTiers& tiers) {
  Ports ports;
  for (const auto* tier : tiers) {
    for (const Match& match : *tier) ports = ports | match.target->ports;
  }
  return ports;
}

}  // namespace

bool Verdict::limits_requests() const {
  return std::ranges::any_of(matches, [](const Match& match) { return match.rule && match.rule->requests; });
}

bool Verdict::allows_request(std::string_view method, const RequestPath& path) const {
  if (!allowed()) return false;
  return !limits_requests() || std::ranges::any_of(matches, [&](const Match& match) {
    return match.rule->requests && std::ranges::any_of(*match.rule->requests, [&](const RequestPattern& pattern) {
             return pattern.matches(method, path);
           });
  });
}

void Matcher::Index::add(Match match) {
  const Target& target = *match.target;
  switch (target.kind) {
    case Target::Kind::kName:
      return names_[target.name.text()].push_back(match);
    case Target::Kind::kWildcard:
      return wildcards_[target.name.text()].push_back(match);
    case Target::Kind::kAnyName:
      return any_name_.push_back(match);
    case Target::Kind::kAddresses:
      const int length = target.prefix.length();
      const auto at = std::ranges::lower_bound(prefix_lengths_, length, std::greater());
      if (at == prefix_lengths_.end() || *at != length) prefix_lengths_.insert(at, length);
      return prefixes_[target.prefix].push_back(match);
  }
}

Matcher::Tiers Matcher::Index::find(const Name& name) const {
  Tiers tiers;
  const std::string& text = name.text();
  if (const auto exact = names_.find(text); exact != names_.end()) tiers.push_back(&exact->second);
  for (size_t dot = text.find('.'); dot != std::string::npos && !wildcards_.empty(); dot = text.find('.', dot + 1)) {
    const auto wildcard = wildcards_.find(absl::string_view(text).substr(dot + 1));
    if (wildcard != wildcards_.end()) tiers.push_back(&wildcard->second);
  }
  if (!any_name_.empty() && !name.empty()) tiers.push_back(&any_name_);
  return tiers;
}

Matcher::Tiers Matcher::Index::find(const Address& address) const {
  Tiers tiers;
  for (const int length : prefix_lengths_) {
    if (length > address.bits()) continue;
    const auto found = prefixes_.find(Prefix(address, length));
    if (found != prefixes_.end()) tiers.push_back(&found->second);
  }
  return tiers;
}

Matcher::Matcher(Policy policy, std::string phase) : policy_(std::move(policy)), phase_(std::move(phase)) {
  for (const Rule& rule : policy_.rules) {
    if (!in_force(rule)) continue;
    for (const Target& target : rule.targets) allow_.add({&target, &rule});
  }
  for (const Target& target : policy_.deny) deny_.add({&target});
}

bool Matcher::in_force(const Rule& rule) const {
  return rule.phases.empty() || std::ranges::find(rule.phases, phase_) != rule.phases.end();
}

Matcher::Tiers Matcher::denials(const Name& name, const Address& address, std::span<const Name> aliases) const {
  if (policy_.deny.empty()) return {};
  Tiers tiers = deny_.find(name);
  const auto add = [&](const Tiers& more) { tiers.insert(tiers.end(), more.begin(), more.end()); };
  for (const Name& alias : aliases) add(deny_.find(alias));
  add(deny_.find(address));
  if (const auto inside = address.embedded()) add(deny_.find(*inside));
  return tiers;
}

const Target* Matcher::wholly_denied(const Name& name) const {
  const Tiers deny = deny_.find(name);
  return !deny.empty() && ports_of(deny) == Ports::all() ? deny.front()->front().target : nullptr;
}

Verdict Matcher::judge(const Name& name) const {
  const Tiers allow = allow_.find(name);
  const Tiers deny = deny_.find(name);
  const Ports denied = ports_of(deny);
  Verdict verdict;
  for (const auto* tier : allow) {
    for (const Match& match : *tier) {
      if (denied.empty() || !(match.target->ports - denied).empty()) verdict.matches.push_back(match);
    }
  }
  if (!verdict.matches.empty()) {
    verdict.reason = Reason::kAllowed;
  } else if (!deny.empty() && (!allow.empty() || denied == Ports::all())) {
    verdict = {Reason::kDenied, *deny.front()};
  }
  return verdict;
}

Verdict Matcher::judge(const Name& name, Port port) const { return decide(allow_.find(name), deny_.find(name), port); }

Verdict Matcher::judge(const Name& name, Port port, const Address& address, AddressClass address_class,
                       std::span<const Name> aliases) const {
  return with_class(decide(allow_.find(name), denials(name, address, aliases), port), address, address_class);
}

Verdict Matcher::judge(const Address& address, Port port, AddressClass address_class) const {
  return with_class(decide(allow_.find(address), denials({}, address, {}), port), address, address_class);
}

Matcher::Reach Matcher::reach(const Name& name, const Address& address, AddressClass address_class,
                              std::span<const Name> aliases) const {
  const Tiers allow = allow_.find(name);
  const Tiers deny = denials(name, address, aliases);
  Reach reach;
  for (const Ports::Range& run : uniform_runs(allow, deny, policy_.secrets)) {
    const Port port{run.first, run.protocol};
    const Verdict verdict = with_class(decide(allow, deny, port), address, address_class);
    if (!verdict.allowed()) {
      reach.reason = verdict.reason;
      continue;
    }
    const auto add_to = [&](Ports& ports) { ports = ports | Ports(run.protocol, run.first, run.last); };
    const Verify verify = verdict.verify;
    if (verify == Verify::kAddress) add_to(reach.access.open);
    if (run.protocol == Protocol::kUdp) continue;  // a datagram can show no name
    if (verify == Verify::kHost || verify == Verify::kEither) add_to(reach.access.http);
    // A secret's host is listened to for a ClientHello on any port, or the secret could never be added there.
    if (verify == Verify::kAddress ? !secrets_for(name, port).empty() : verify != Verify::kHost) {
      add_to(reach.access.tls);
    }
  }
  if (!reach.access.empty()) reach.reason = Reason::kAllowed;
  return reach;
}

std::vector<const Secret*> Matcher::secrets_for(const Name& name, Port port) const {
  std::vector<const Secret*> secrets;
  const auto serves = [&](const Target& host) { return host.covers(name) && host.ports.contains(port); };
  for (const Secret& secret : policy_.secrets) {
    if (std::ranges::any_of(secret.hosts, serves)) secrets.push_back(&secret);
  }
  return secrets;
}

}  // namespace ng
