#pragma once

#include <absl/container/flat_hash_map.h>

#include <span>
#include <string>
#include <vector>

#include "common/event.h"
#include "common/host.h"
#include "policies/policy.h"

namespace ng {

// A target and the rule that holds it. Both live as long as the matcher.
struct Match {
  const Target* target = nullptr;
  const Rule* rule = nullptr;  // none for a `deny` entry
};

struct Verdict {
  Reason reason = Reason::kNotAllowed;
  // If allowed: all the matches that count, the most specific ones. Otherwise those that explain the refusal, if any.
  SmallVector<Match> matches;
  Verify verify = Verify::kAddress;

  bool allowed() const { return reason == Reason::kAllowed; }
  std::string rule_text() const { return matches.empty() ? "" : matches.front().target->text(); }
  // Whether any rule that counts has `requests`; if so, a request must match one of those listed.
  bool limits_requests() const;
  bool allows_request(std::string_view method, const RequestPath& path) const;
};

// A policy in one phase, indexed so that a lookup costs the same at any size. DNS, SNI, Host and `explain` all ask it.
class Matcher {
 public:
  explicit Matcher(Policy policy, std::string phase = "");
  Matcher(const Matcher&) = delete;

  const Policy& policy() const { return policy_; }
  const std::string& phase() const { return phase_; }
  bool in_force(const Rule& rule) const;

  // May the name be looked up? It may if it is allowed on some port. The most specific match comes first.
  Verdict judge(const Name& name) const;
  // May the name be reached on this port, if it resolves to a public address?
  Verdict judge(const Name& name, Port port) const;
  // The same, for an address that it resolved to by way of the CNAME targets in `aliases`.
  Verdict judge(const Name& name, Port port, const Address& address, AddressClass address_class,
                std::span<const Name> aliases = {}) const;
  // May this address be reached without a lookup?
  Verdict judge(const Address& address, Port port, AddressClass address_class) const;

  // Every port on which the four-argument judge() allows this name at this address: what to pin.
  struct Reach {
    Access access;
    Reason reason = Reason::kNotAllowed;  // kAllowed, unless `access` is empty
  };
  Reach reach(const Name& name, const Address& address, AddressClass address_class,
              std::span<const Name> aliases = {}) const;

  // The `deny` entry that shuts every port of this name, if there is one: such a CNAME target is not even looked up.
  const Target* wholly_denied(const Name& name) const;
  // The secrets that may be sent to this host.
  std::vector<const Secret*> secrets_for(const Name& name, Port port) const;

 private:
  using Matches = SmallVector<Match>;
  using Tiers = SmallVector<const Matches*>;  // the most specific first

  class Index {
   public:
    void add(Match match);
    Tiers find(const Name& name) const;
    Tiers find(const Address& address) const;

   private:
    absl::flat_hash_map<std::string, Matches> names_;
    absl::flat_hash_map<std::string, Matches> wildcards_;
    absl::flat_hash_map<Prefix, Matches> prefixes_;
    std::vector<int> prefix_lengths_;  // longest first
    Matches any_name_;
  };

  Tiers denials(const Name& name, const Address& address, std::span<const Name> aliases) const;

  Policy policy_;
  std::string phase_;
  Index allow_;
  Index deny_;
};

}  // namespace ng
