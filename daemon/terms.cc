#include "daemon/terms.h"

#include <algorithm>

#include "formats/policy_file.h"
#include "formats/syntax.h"
#include "formats/validate.h"
#include "policies/matcher.h"
#include "proxy/tls/authority.h"

namespace ng {
namespace {

std::vector<std::string> names_to_vouch_for(const Policy& policy) {
  const auto names = terminated_names(policy);
  if (!names) return {"*"};
  std::vector<std::string> texts;
  std::ranges::transform(*names, std::back_inserter(texts), &Name::text);
  std::ranges::sort(texts);
  return texts;
}

bool vouches_for(const std::vector<std::string>& sorted, std::string_view name) {
  while (!std::ranges::binary_search(sorted, name)) {
    if (name.find('.') == std::string_view::npos) return std::ranges::binary_search(sorted, std::string_view("*"));
    name.remove_prefix(name.find('.') + 1);
  }
  return true;
}

}  // namespace

Terms Terms::first(PolicySource source, const Policy& policy) {
  Terms terms{.policy = std::move(source), .vouched = names_to_vouch_for(policy)};
  std::ranges::transform(policy.secrets, std::back_inserter(terms.secrets), &Secret::name);
  return terms;
}

PolicySource Terms::in_force() const {
  PolicySource source = policy;
  for (const auto& [target, expiry] : grants) source.allow.push_back(target);
  return source;
}

Rules Terms::rules() const {
  Rules rules{pack_policy(read_policy(policy)), policy.phase};
  for (const auto& [target, expiry] : grants) rules.grants.push_back({parse_target(target), expiry});
  return rules;
}

std::optional<Time> Terms::next_expiry() const {
  if (grants.empty()) return std::nullopt;
  return std::ranges::min_element(grants, {}, [](const auto& grant) { return grant.second; })->second;
}

Terms Terms::as_of(Time now) const {
  Terms next = *this;
  std::erase_if(next.grants, [&](const auto& grant) { return grant.second <= now; });
  return next;
}

Terms Terms::updated(const api::Update& update) const {
  if (!update.policy && !update.phase) throw Error("there is nothing to change; give a policy, a phase or both");
  Terms next = *this;
  if (update.policy) {
    next.policy = {.path = update.policy_name.empty() ? "policy" : update.policy_name,
                   .text = *update.policy,
                   .phase = policy.phase};
  }
  if (update.phase) next.policy.phase = *update.phase;

  // Without the grants too, since each will end and the policy must stand by itself then.
  PolicySource unphased = next.policy;
  unphased.phase.clear();
  const Policy wanted = read_policy(unphased);
  try {
    validate_phase(wanted, next.policy.phase);
  } catch (const Error&) {
    if (update.phase) throw;
    throw Error(
        "the sandbox is in the phase \"{}\", which the new policy does not name; add --phase NAME or --no-phase",
        policy.phase);
  }
  if (!grants.empty()) read_policy(next.in_force());
  const std::string_view fix = "start the sandbox with a policy that has it, in a later phase if need be";
  for (const Secret& secret : wanted.secrets) {
    if (std::ranges::find(secrets, secret.name) != secrets.end()) continue;
    throw api::Failure(409, fmt::format("the sandbox has no placeholder for the secret {}; {}", secret.name, fix));
  }
  for (const std::string& name : names_to_vouch_for(wanted)) {
    if (vouches_for(vouched, name)) continue;
    throw api::Failure(409, fmt::format("`requests` or a secret for {} needs a CA that the sandbox was not given; {}",
                                        name == "*" ? "any name" : name, fix));
  }
  return next;
}

Terms Terms::granted(const api::Grant& grant, Time now) const {
  const Target target = parse_target(grant.target);
  Terms next = *this;
  if (grant.seconds == 0) {
    if (next.grants.erase(target.text()) == 0) throw api::Failure(404, "there is no grant of " + target.text());
    return next;
  }
  if (grant.seconds > static_cast<uint64_t>(bound::kPolicyDuration.count())) {
    throw Error("a grant lasts a day at most; for longer, put {} in the policy", target.text());
  }
  next.grants[target.text()] = now + seconds(grant.seconds);
  if (next.grants.size() > bound::kGrants) {
    throw Error("a sandbox can have {} grants; put the targets in the policy instead", bound::kGrants);
  }
  const Matcher matcher(read_policy(next.in_force()), policy.phase);
  if (const Target* denial = target.kind == Target::Kind::kName ? matcher.wholly_denied(target.name) : nullptr) {
    throw api::Failure(
        409, fmt::format("the policy denies {}, which no grant overrides; update the policy", denial->text()));
  }
  return next;
}

}  // namespace ng
