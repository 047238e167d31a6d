#pragma once

// A small universe of names, addresses and policies, and the design's matching rules written the slow, obvious way.

#include <algorithm>
#include <functional>

#include "formats/syntax.h"
#include "policies/matcher.h"

namespace ng::naive {

using Pick = std::function<size_t(size_t choices)>;

// NOLINTBEGIN(bugprone-throwing-static-initialization): a test may as well abort
inline const std::vector<std::string> kNames{"a.test", "x.a.test", "y.x.a.test", "xa.test", "b.test", "cdn.other"};
inline const std::vector<std::string> kAddresses{"1.1.1.1", "1.1.2.2", "10.0.0.1", "10.1.0.1", "127.0.0.1"};
inline const std::vector<Port> kPorts{{22}, {80}, {443}, {444}, {8000}, {8005}, {443, Protocol::kUdp}};
// NOLINTEND(bugprone-throwing-static-initialization)

inline Name name(const Pick& pick) { return *Name::parse(kNames[pick(kNames.size())]); }
inline Address address(const Pick& pick) { return *Address::parse(kAddresses[pick(kAddresses.size())]); }

inline Target target(const Pick& pick, bool deny) {
  const std::vector<std::string> hosts{"a.test", "x.a.test", "b.test",     "cdn.other",  "*.a.test", "*.x.a.test",
                                       "*.test", "1.1.1.1",  "1.1.0.0/16", "10.0.0.0/8", "0.0.0.0/0"};
  const std::vector<std::string> ports{"", "", ":443", ":22,80", ":443-8004", ":443/udp"};
  const std::string& host = hosts[pick(hosts.size())];
  return parse_target(host + ports[pick(ports.size())], deny ? Ports::all() : Ports::web());
}

inline Policy policy(const Pick& pick) {
  Policy policy;
  for (size_t rules = pick(6); rules > 0; --rules) {
    Rule& rule = policy.rules.emplace_back(Rule{.targets = {target(pick, false)}});
    if (pick(8) == 7) rule.targets = {{.kind = Target::Kind::kAnyName, .ports = Ports::web()}};
    if (pick(6) == 5) rule.phases = {"other"};
    if (rule.targets[0].kind == Target::Kind::kAddresses) continue;
    if (pick(3) == 2) rule.private_ranges = {Prefix::parse("10.0.0.0/16")};
    if (pick(3) == 2 && rule.targets[0].ports.ranges()[0].protocol == Protocol::kTcp) {
      rule.verify = std::array{Verify::kAddress, Verify::kHost, Verify::kSni}[pick(3)];
    }
  }
  for (size_t denials = pick(3); denials > 0; --denials) policy.deny.push_back(target(pick, true));
  return policy;
}

// How specifically the target names this host; 0 if it does not.
inline size_t specificity(const Target& target, const Name& name) {
  const std::string written = target.host_text();
  if (written == name.text()) return 1000;
  if (written.starts_with("*.") && name.text().ends_with(written.substr(1))) return written.size();
  return written == "any_public_name" ? 1 : 0;
}

// What a flow must show, or none if it is refused.
inline std::optional<Verify> judge(const Policy& policy, const Name& name, Port port, const Address& address,
                                   const std::vector<Name>& aliases) {
  for (const Target& denial : policy.deny) {
    if (!denial.ports.contains(port)) continue;
    if (denial.kind == Target::Kind::kAddresses && denial.prefix.contains(address)) return std::nullopt;
    if (specificity(denial, name) > 0) return std::nullopt;
    for (const Name& alias : aliases) {
      if (specificity(denial, alias) > 0) return std::nullopt;
    }
  }
  const auto weight = [&](const Rule& rule) {
    return rule.phases.empty() && rule.targets[0].ports.contains(port) ? specificity(rule.targets[0], name) : 0;
  };
  size_t most = 0;
  for (const Rule& rule : policy.rules) most = std::max(most, weight(rule));
  const std::string text = address.text();
  bool reachable = text.starts_with("1.");
  Verify strictest = Verify::kAddress;
  for (const Rule& rule : policy.rules) {
    if (weight(rule) != most) continue;
    reachable |= !rule.private_ranges.empty() && text.starts_with("10.0.");
    const Verify usual = port == Port{443} ? Verify::kSni : port == Port{80} ? Verify::kHost : Verify::kAddress;
    strictest = std::max(strictest, rule.verify.value_or(usual));
  }
  return most > 0 && reachable ? std::optional(strictest) : std::nullopt;
}

}  // namespace ng::naive
