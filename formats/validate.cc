#include "formats/validate.h"

#include <algorithm>
#include <set>

#include "common/error.h"
#include "common/host.h"
#include "common/text.h"
#include "formats/spelling.h"
#include "policies/matcher.h"

namespace ng {
namespace {

bool has_udp(const Ports& ports) { return !ports.empty() && ports.ranges().back().protocol == Protocol::kUdp; }

void count_port_lists(const std::vector<Target>& targets, std::set<Ports>& lists) {
  for (const Target& target : targets) {
    if (target.kind == Target::Kind::kAddresses) lists.insert(target.ports);
    if (lists.size() > bound::kPortLists) {
      throw Error("address targets use more than {} different port lists; give more of them the same ports",
                  bound::kPortLists);
    }
  }
}

std::set<std::string> named_phases(const Policy& policy) {
  std::set<std::string> phases;
  for (const Rule& rule : policy.rules) phases.insert(rule.phases.begin(), rule.phases.end());
  return phases;
}

// Empty unless the target is loopback.
std::string loopback_advice(const Target& target) {
  const bool loopback =
      target.kind == Target::Kind::kAddresses
          ? Prefix::parse("127.0.0.0/8").contains(target.prefix) || target.prefix == Prefix::parse("::1")
          : is_localhost(target.name) || target.name.text() == "ip6-localhost";
  if (!loopback) return "";
  const std::string ports = target.ports.text();
  return fmt::format(
      "{} is loopback, which no policy can open, and the sandbox has its own; remove it, and for a port of the host's "
      "loopback give `run` --host-port {}",
      target.text(), parse_number(ports) ? ports : "PORT");
}

std::string_view limiting_key(const Rule& rule) {
  if (rule.graphql_mutations) return "graphql_mutations";
  return rule.requests ? "requests" : rule.git_fetch ? "git_fetch" : "git_push";
}

bool opens_graphql(const RequestPattern& pattern) {
  std::vector<std::string> path = pattern.segments();
  path.back() = "graphql";
  return pattern.covers({"POST", std::move(path)});
}

}  // namespace

bool share_a_name(const Target& one, const Target& other) {
  if (one.kind == Target::Kind::kAddresses || other.kind == Target::Kind::kAddresses) return false;
  const auto is_around = [](const Target& outer, const Target& inner) {
    return outer.kind != Target::Kind::kName && outer.covers(inner.name);
  };
  return (one.kind == other.kind && one.name == other.name) || is_around(one, other) || is_around(other, one);
}

void validate_not_loopback(const Target& target) {
  if (const std::string advice = loopback_advice(target); !advice.empty()) throw Error("{}", advice);
}

std::vector<std::string> loopback_warnings(const Policy& policy) {
  std::vector<std::string> warnings;
  for (const Rule& rule : policy.rules) {
    for (const Target& target : rule.targets) {
      const std::string advice = target.kind == Target::Kind::kAddresses ? "" : loopback_advice(target);
      if (advice.empty() || warnings.size() == bound::kNotices) continue;
      warnings.push_back(fmt::format("{}:{}: {}", printable(rule.origin), target.line, advice));
    }
  }
  return warnings;
}

void validate_rule(const Rule& rule) {
  if (rule.targets.empty()) throw Error("this rule allows nothing; give it `allow` or any_public_name = true");
  if (rule.limits_requests() && rule.verify == Verify::kAddress) {
    throw Error(R"(`{}` cannot be checked with verify = "address"; remove one of the two)", limiting_key(rule));
  }
  if (rule.graphql_mutations && rule.requests && std::ranges::none_of(*rule.requests, opens_graphql)) {
    throw Error(
        R"(`graphql_mutations` binds on a POST to a path that ends in /graphql, and this rule's `requests` have )"
        R"(none; add one, like "POST /graphql")");
  }
  const bool reads_name = rule.limits_requests() || rule.verify > Verify::kAddress;
  if (!reads_name && rule.private_ranges.empty() && rule.records.empty()) return;
  const std::string_view key = rule.limits_requests() ? limiting_key(rule)
                               : reads_name           ? "verify"
                               : rule.records.empty() ? "private"
                                                      : "records";
  for (const Target& target : rule.targets) {
    if (target.kind == Target::Kind::kAddresses) {
      throw Error("`{}` applies to names, and {} is an address; move it to a rule of its own", key, target.text());
    }
    if (reads_name && has_udp(target.ports)) {
      throw Error("`{}` applies to TCP, and {} is UDP; move it to a rule of its own", key, target.text());
    }
  }
}

void validate_reachable(const Prefix& range) {
  // Both ends of 0.0.0.0/0 are forbidden, so the middle is asked too.
  const int half = std::min(range.length() + 1, range.first().bits());
  for (const Address& address : {range.first(), range.last(), range.last().with_host_bits(half, false)}) {
    if (classify(address) != AddressClass::kForbidden) return;
  }
  throw Error(
      "{} is loopback, link-local, multicast or cloud metadata, which no policy can open; remove it, and for a port "
      "of the host's loopback use --host-port",
      range.text());
}

void validate_secret_host(const Policy& policy, const Secret& secret, const Target& host) {
  if (host.kind == Target::Kind::kAddresses || (host.ports_written && has_udp(host.ports))) {
    throw Error("the secret {} can only go to a name, over TLS; replace {} with one", secret.name, host.text());
  }
  for (const Rule& rule : policy.rules) {
    for (const Target& target : rule.targets) {
      if (share_a_name(target, host) && !(target.ports & host.ports).empty()) return;
    }
  }
  throw Error("the secret {0} is for {1}, which no rule allows; add \"{1}\" to `allow`", secret.name, host.text());
}

void validate_totals(const Policy& policy) {
  std::set<Ports> allowed;
  std::set<Ports> denied;
  for (const Rule& rule : policy.rules) count_port_lists(rule.targets, allowed);
  count_port_lists(policy.deny, denied);
  if (named_phases(policy).size() > bound::kPhases)
    throw Error("a policy can name {} phases; merge some", bound::kPhases);
}

void validate_phase(const Policy& policy, const std::string& phase) {
  if (phase.empty()) return;
  const std::set<std::string> known = named_phases(policy);
  if (known.contains(phase)) return;
  throw Error("no rule names the phase \"{}\"; {}", printable(phase),
              known.empty() ? "leave out --phase, or give a [[rule]] `phases`"
                            : suggestion(phase, {known.begin(), known.end()}) +
                                  ". Without --phase, only the rules that have no `phases` apply");
}

}  // namespace ng
