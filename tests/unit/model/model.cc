#include "tests/unit/model/model.h"

#include "formats/syntax.h"
#include "tests/unit/core/naive.h"
#include "tests/unit/model/random_policy.h"

namespace ng::model {
namespace {

// 0 if the target does not cover the name or, without a name, the address.
size_t weight(const Target& target, const Name& name, const std::optional<Address>& address, Port port) {
  if (!target.ports.contains(port)) return 0;
  if (!name.empty()) return naive::specificity(target, name);
  const bool covers = address && target.kind == Target::Kind::kAddresses && target.prefix.contains(*address);
  return covers ? 1 + target.prefix.length() : 0;
}

Verify usual_verify(bool has_requests, const Name& name, Port port) {
  if (name.empty()) return Verify::kAddress;
  if (port == Port{443}) return Verify::kSni;
  if (port == Port{80}) return Verify::kHost;
  return has_requests ? Verify::kEither : Verify::kAddress;
}

Attempt over_tcp(Attempt attempt) {
  attempt.port.protocol = Protocol::kTcp;
  return attempt;
}

}  // namespace

// `deny` wins. Otherwise the most specific targets that hold the port count, all of them.
Model::Allowance Model::allowance(const Name& name, const std::optional<Address>& address, Port port) const {
  for (const Target& denial : policy_.deny) {
    if (weight(denial, name, address, port) + weight(denial, {}, address, port) > 0) return {.denied = true};
  }
  size_t most = 1;
  Allowance found;
  for (const Rule& rule : policy_.rules) {
    for (const Target& target : rule.targets) {
      const size_t own = rule.phases.empty() ? weight(target, name, address, port) : 0;
      if (own > most) found.rules.clear();
      if (own >= most) found.rules.push_back(&rule);
      most = std::max(most, own);
    }
  }
  for (const LockedRegistry& registry : policy_.lock.registries) {
    if (!name.empty() && weight(registry.target, name, address, port) > 0) found.registry = &registry;
  }
  for (const Rule* rule : found.rules) {
    // A lock binds as `requests` do, even where a rule asks for no name.
    const bool has_requests =
        rule->requests || rule->git_fetch || rule->git_push || rule->graphql_mutations || found.registry;
    const bool usual = !rule->verify || (found.registry && rule->verify == Verify::kAddress);
    found.verify = std::max(found.verify, usual ? usual_verify(has_requests, name, port) : *rule->verify);
    found.has_requests |= has_requests;
    found.has_cap |= rule->max_upload.has_value();
    found.has_cap_by_name |= rule->max_upload && rule->verify != Verify::kAddress;
  }
  for (const Secret& secret : policy_.secrets) {
    for (const Target& host : secret.hosts) {
      if (name.empty() || weight(host, name, address, port) == 0) continue;
      found.has_secret = true;
      found.refuses_other_credentials |= !secret.foreign_credentials;
    }
  }
  found.withheld = address && is_withheld(found, name, *address, port);
  return found;
}

Model::Allowance Model::allowance(const Attempt& attempt) const {
  return allowance(full_name(attempt), attempt.address, attempt.port);
}

// The comparison's address rules all lie wholly in a private range, and its `private` ranges hold every address.
bool Model::is_withheld(const Allowance& found, const Name& name, const Address& address, Port port) const {
  const auto by_rule = [](const Rule* rule) { return !rule->private_ranges.empty(); };
  const auto by_flag = [&](const Rule& flag) { return weight(flag.targets.front(), name, address, port) > 0; };
  return address == private_address_ && !name.empty() && std::ranges::none_of(found.rules, by_rule) &&
         std::ranges::none_of(policy_.private_names, by_flag);
}

Name Model::full_name(const Attempt& attempt) const {
  const auto full = Name::parse(fmt::format("{}.{}", attempt.name.text(), kSearchDomain));
  return full && pins_.contains({*full, attempt.address}) ? *full : attempt.name;
}

bool Model::has_a_port(const Name& name, const std::optional<Address>& address) const {
  const std::array<Port, 4> ports{{{80}, {443}, {8443}, {443, Protocol::kUdp}}};  // all that the comparison writes
  return std::ranges::any_of(ports, [&](Port port) {
    return (!behind_proxy_ || port.protocol == Protocol::kTcp) && allowance(name, address, port).admits();
  });
}

void Model::set_rules(const Policy& policy, const std::vector<Grant>& grants) {
  policy_ = policy;
  for (const Grant& grant : grants) policy_.rules.push_back({.targets = {grant.target}});
  std::erase_if(pins_, [&](const auto& pin) { return !has_a_port(pin.first.first, pin.first.second); });
}

bool Model::may_ask_upstream(const Name& name) const { return has_a_port(name, std::nullopt); }

bool Model::opens(const Name& name, const std::optional<Address>& address, Port port) const {
  return allowance(name, address, port).admits();
}

bool Model::gets_invented_address(const Name& name) const {
  const auto covers = [&](const Target& target) { return naive::specificity(target, name) > 0; };
  const auto lists = [&](const Rule& rule) { return rule.phases.empty() && std::ranges::any_of(rule.targets, covers); };
  const auto shuts = [&](const Target& target) { return covers(target) && !target.ports_written; };
  return std::ranges::none_of(policy_.rules, lists) && std::ranges::none_of(policy_.deny, shuts) &&
         std::ranges::none_of(policy_.quiet, covers);
}

// Not for another port of a host whose closest rules have conditions.
bool Model::waits(const Name& name, Port port) const {
  size_t most = 1;
  bool has_conditions = false;
  for (const Rule& rule : policy_.rules) {
    for (const Target& target : rule.targets) {
      const size_t own = rule.phases.empty() ? naive::specificity(target, name) : 0;
      if (own > most) has_conditions = false;
      if (own >= most) has_conditions |= rule.limits_requests() || rule.max_upload;
      most = std::max(most, own);
    }
  }
  const auto is_quiet = [&](const Target& target) { return weight(target, name, std::nullopt, port) > 0; };
  const Allowance host = allowance(name, std::nullopt, port);
  has_conditions |= most > 1 && host.refuses_other_credentials;
  return !host.denied && host.rules.empty() && !has_conditions && std::ranges::none_of(policy_.quiet, is_quiet);
}

bool Model::answered(const Name& name, const Address& address, Time now) {
  if (!has_a_port(name, address)) return false;
  Time& expiry = pins_[{name, address}];
  expiry = std::max(expiry, now + policy_.grace);  // upstream's TTL is always 0
  return true;
}

bool Model::any_host(const Attempt& attempt, const std::function<bool(const Allowance&, Time)>& condition) const {
  return std::ranges::any_of(pins_, [&](const auto& pin) {
    const auto& [name, address] = pin.first;
    const Allowance host = allowance(name, address, attempt.port);
    return address == attempt.address && !host.rules.empty() && condition(host, pin.second);
  });
}

bool Model::share_a_name(const Address& one, const Address& other) const {
  return std::ranges::any_of(
      pins_, [&](const auto& pin) { return pin.first.second == one && pins_.contains({pin.first.first, other}); });
}

bool Model::reads_names(const Attempt& attempt) const {
  const bool can_get_in = allowance({}, attempt.address, attempt.port).admits() ||
                          any_host(attempt, [](const Allowance& host, Time) { return host.admits(); });
  return can_get_in && any_host(attempt, [](const Allowance& host, Time) {
           return host.verify != Verify::kAddress || host.has_secret || host.has_cap;
         });
}

bool Model::needs_proxy(const Attempt& attempt) const {
  return any_host(attempt,
                  [](const Allowance& host, Time) { return host.has_requests || host.refuses_other_credentials; });
}

bool Model::is_guarded(const Attempt& attempt) const {
  return needs_proxy(attempt) || any_host(attempt, [](const Allowance& host, Time) { return host.has_cap_by_name; });
}

bool Model::by_address(const Attempt& attempt, Lapsed lapsed) const {
  return allowance({}, attempt.address, attempt.port).admits() ||
         any_host(attempt, [&](const Allowance& host, Time expiry) {
           return host.admits() && host.verify == Verify::kAddress &&
                  (expiry > attempt.began || lapsed == Lapsed::kIsRenewed);
         });
}

bool Model::by_name(const Attempt& attempt, Lapsed lapsed) const {
  const auto pin = pins_.find({full_name(attempt), attempt.address});
  if (pin == pins_.end() || (pin->second <= attempt.began && lapsed == Lapsed::kIsOver)) return false;
  const Allowance host = allowance(attempt);
  return host.admits() && host.verify != (attempt.speech == Speech::kTls ? Verify::kHost : Verify::kSni);
}

// For a flow whose name the gate has read. Unless the address is guarded, its being open makes up for the name, except
// for one that is denied, or a secret's host that has moved away.
bool Model::accepts_name(const Attempt& attempt, Lapsed lapsed) const {
  if (by_name(attempt, lapsed)) return true;
  if (is_guarded(attempt) || !by_address(attempt, lapsed)) return false;
  const Allowance host = allowance(attempt);
  return !(host.denied && reads_names(attempt)) && !(host.has_secret && by_name(attempt, Lapsed::kIsRenewed));
}

Fate Model::fate(const Attempt& attempt, Lapsed lapsed) const {
  const Fate unread = by_address(attempt, lapsed) ? Fate::kSpliced : Fate::kRefused;
  switch (attempt.speech) {
    case Speech::kTls: {
      if (!accepts_name(attempt, lapsed)) return Fate::kRefused;
      const Allowance host = allowance(attempt);
      return by_name(attempt, lapsed) && (host.has_requests || host.has_secret) ? Fate::kProxied : Fate::kSpliced;
    }
    case Speech::kHttp: {
      const bool takes_http = any_host(attempt, [](const Allowance& host, Time) {
        return host.verify == Verify::kHost || host.verify == Verify::kEither;
      });
      const bool is_read = is_guarded(attempt) || (takes_http && !by_address(attempt, Lapsed::kIsOver));
      if (!is_read) return unread;
      return accepts_name(attempt, lapsed) ? Fate::kProxied : Fate::kRefused;
    }
    case Speech::kNamelessTls:
      return is_guarded(attempt) ? Fate::kRefused : unread;
    case Speech::kHttp2:
    case Speech::kQuic:
      return needs_proxy(over_tcp(attempt)) ? Fate::kRefused : unread;
    case Speech::kOther:
      break;
  }
  return unread;
}

Fate Model::fate_behind_proxy(const Attempt& attempt, const Name& owner, bool inspects) const {
  const Fate usual = attempt.port.protocol == Protocol::kUdp ? Fate::kRefused : fate(attempt, Lapsed::kIsRenewed);
  const bool tls = attempt.speech == Speech::kTls || attempt.speech == Speech::kNamelessTls;
  const auto is_on_port = [&](const Target& target) { return target.ports.contains(attempt.port); };
  const auto restricts = [&](const Rule& rule) {
    return rule.phases.empty() && (rule.limits_requests() || rule.max_upload) &&
           std::ranges::any_of(rule.targets, is_on_port);
  };
  const bool is_guarded = std::ranges::any_of(policy_.rules, restricts) ||
                          std::ranges::any_of(policy_.lock.registries, is_on_port, &LockedRegistry::target) ||
                          std::ranges::any_of(policy_.secrets, [&](const Secret& each) {
                            return std::ranges::any_of(each.hosts, is_on_port);
                          });
  if (attempt.speech == Speech::kHttp2 && is_guarded) return Fate::kRefused;
  const bool is_read = attempt.speech == Speech::kHttp && is_guarded;
  if (usual == Fate::kRefused || (usual == Fate::kSpliced && !tls && !is_read)) return usual;
  const bool is_own = !owner.empty() && attempt.name == owner;
  if (!is_own && !attempt.name.empty()) {
    const Allowance shown = allowance(attempt.name, std::nullopt, attempt.port);
    const bool is_restricted = shown.has_requests || shown.has_cap || shown.refuses_other_credentials;
    if (shown.denied || (shown.admits() && is_restricted)) return Fate::kRefused;
  }
  const auto leaves_unread = [](const Rule* rule) { return rule->verify == Verify::kAddress; };
  if (usual == Fate::kProxied || !tls || !inspects ||
      std::ranges::all_of(allowance(owner, attempt.address, attempt.port).rules, leaves_unread)) {
    return usual;
  }
  return is_own ? Fate::kProxied : Fate::kRefused;
}

// What was spliced cannot start to be read. What is read may go on being read.
bool Model::may_go_on(const Attempt& attempt, Fate carried) const {
  if (carried == Fate::kSpliced) return fate(attempt, Lapsed::kIsOver) == Fate::kSpliced;
  return attempt.speech == Speech::kTls ? by_name(attempt, Lapsed::kIsOver) : accepts_name(attempt, Lapsed::kIsOver);
}

std::vector<Name> Model::admitting(const Attempt& attempt) const {
  std::vector<Name> names;
  if (by_name(attempt, Lapsed::kIsOver)) names.push_back(full_name(attempt));
  for (const auto& [pin, expiry] : pins_) {
    if (pin.second != attempt.address || expiry <= attempt.began) continue;
    const Allowance host = allowance(pin.first, pin.second, attempt.port);
    if (host.admits() && host.verify == Verify::kAddress) names.push_back(pin.first);
  }
  return names;
}

bool Model::outlives(const std::vector<Name>& admitted, const Attempt& attempt, Fate carried) const {
  if (std::ranges::all_of(admitted, [&](const Name& name) { return pins_.contains({name, attempt.address}); }))
    return true;
  Model remembering = *this;
  for (const Name& name : admitted) remembering.pins_.try_emplace({name, attempt.address});
  return remembering.may_go_on(attempt, carried);
}

bool Model::allows_request(const Attempt& attempt) const {
  const Allowance host = allowance(attempt);
  if (!host.has_requests || !by_name(attempt, Lapsed::kIsRenewed)) return true;
  if (host.registry && attempt.request.ends_with(" " + host.registry->root)) return false;
  return std::ranges::any_of(host.rules, [&](const Rule* rule) {
    return rule->requests && std::ranges::count(*rule->requests, parse_pattern(attempt.request)) > 0;
  });
}

bool Model::is_capped_by_name(const Attempt& attempt) const { return allowance(attempt).has_cap; }

// A flow with no name counts against every host that it could be for.
bool Model::is_capped_by_address(const Attempt& attempt) const {
  const auto has_cap = [](const Allowance& host, Time) { return host.has_cap; };
  return allowance({}, attempt.address, attempt.port).has_cap || any_host(attempt, has_cap) ||
         (attempt.speech == Speech::kQuic && any_host(over_tcp(attempt), has_cap));
}

}  // namespace ng::model
