#pragma once

#include <functional>
#include <list>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "common/loop.h"
#include "launcher/image_trust.h"
#include "launcher/login/keeper.h"
#include "launcher/secret_source.h"
#include "launcher/trust.h"
#include "policies/policy.h"
#include "proxy/secrets/held.h"
#include "proxy/setup.h"

namespace ng {

Variables own_variables();

// Whether the policy has any secret, lock or `requests`, in any phase.
bool needs_proxy(const Policy& policy);

// Where each of the policy's secrets comes from, given --secret-from. Throws Error.
std::vector<SecretSource> sources_for(const Policy& policy, const std::vector<std::string>& secret_from);

// The system's roots and those of --upstream-ca, as PEM. Throws Error on a bad file.
std::string read_origin_roots(const std::vector<std::string>& upstream_ca_files);
std::string read_upstream_ca(const std::vector<std::string>& upstream_ca_files);  // only those

// The launcher's side of a proxy: one sandbox's secrets, placeholders and CA. It costs nothing unless needs_proxy().
class Provision {
 public:
  // Obtains every secret, or throws Error. What it minted is revoked then, or when it is destroyed. `given` are the
  // variables that the command would have without secrets. A `seed` makes placeholders last. The `login` must outlive
  // this. With an `image`, the command is in a container that has those files.
  Provision(const Policy& policy, const std::vector<std::string>& secret_from, const GuardedPaths& guarded,
            Variables given, const std::string& seed = "", const LoginKeeper* login = nullptr,
            const std::optional<ImageFiles>& image = {});
  Provision(const Provision&) = delete;

  const ProxySetup& setup() const { return setup_; }
  std::string placeholder(const std::string& name) const;  // empty if there is no such secret
  std::string login_file() const { return login_ ? login_->file() : ""; }
  void set_variable(const std::string& name, std::string value) { given_[name] = std::move(value); }
  // The command's whole environment, as KEY=VALUE: those, with placeholders and trust, and without any real value.
  std::vector<std::string> environment() const;
  // The text with a placeholder for each value. None if it holds one in another form, such as base64.
  std::optional<std::string> with_placeholders(std::string_view text) const;
  // What to tell the user if a value is among these arguments of the command. Empty if none is.
  std::string advice_on_values_in(const std::vector<std::string>& words) const;
  // What the sandbox gets so that it trusts the CA.
  std::vector<SandboxSpec::File> files() const;
  std::vector<SandboxSpec::Copy> copies() const;
  // Source files that the sandbox must not see.
  std::vector<std::string> hidden() const;
  // The interpreters of minting programs, which the sandbox must not change.
  std::vector<std::string> read_only() const;

  // Passes the command's changes in those copies on to the host, until this object ends. The loop must outlive it.
  void follow_copies(Loop& loop, std::vector<Fd> mounted);
  // Renews minted secrets before they expire, without blocking the loop, which must outlive this object.
  void keep_fresh(Loop& loop, const std::function<void(const SecretValue&)>& on_renewed);

 private:
  bool holds_value(std::string_view text) const;
  Variables variables_without_values() const;

  Variables given_;
  const LoginKeeper* login_;
  std::list<Lease> leases_;  // in the order of setup_.secrets, where a login comes last
  ProxySetup setup_;
  std::list<HeldSecret> held_;  // the first values, and a login's other tokens
  std::optional<SandboxTrust> trust_;
  std::optional<ImageTrust> image_trust_;  // in its place
};

}  // namespace ng
