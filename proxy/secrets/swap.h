#pragma once

#include <string>
#include <vector>

#include "policies/policy.h"
#include "proxy/http/message.h"
#include "proxy/secrets/held.h"

namespace ng {

// A secret of the host that a request goes to.
struct HostSecret {
  const Secret* rule = nullptr;
  const HeldSecret* held = nullptr;  // none if the sandbox was not given this secret
};

// Puts real values where one request has placeholders, and finds the credentials that are not the sandbox's.
// It refers to the policy, so it must not outlive the turn.
class Swap {
 public:
  // Unless `verified` (the request will leave over TLS, to a verified host) it judges alike, but swaps nothing.
  Swap(std::vector<HostSecret> host_secrets, bool verified);

  void head(Head& request);
  bool wants_json() const;
  // Swaps only if the body is `declared` to be JSON: otherwise it may be a file that the host will publish.
  void json(std::string& body, bool declared);
  // For a body that may hold the JSON fields, but cannot be searched for them.
  void unreadable(std::string_view why) { found_foreign(std::string(why)); }

  // Where the first foreign credential is, in words. Empty if there is none, or if they are allowed.
  const std::string& foreign() const { return foreign_; }
  const std::vector<std::string>& used() const { return used_; }  // names of secrets

  // Trailers come too late to be judged, so they may carry no credential.
  void trailers(Fields& fields) const;

 private:
  using Names = std::vector<std::string> Secret::*;
  using Secrets = std::vector<const HeldSecret*>;
  std::optional<Secrets> secrets_in(Names names, std::string_view name, bool everyones) const;
  std::optional<Secrets> secrets_in_field(std::string_view name) const;
  void field(Field& field, const Secrets& secrets);
  void query(std::string& target);
  template <typename Encode>
  std::string swapped(std::string_view text, const Secrets& secrets, Encode encode);
  void found_foreign(std::string where);

  std::vector<HostSecret> host_secrets_;
  bool verified_;
  bool strict_;
  std::string foreign_;
  std::vector<std::string> used_;
};

}  // namespace ng
