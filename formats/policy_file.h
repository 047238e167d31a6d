#pragma once

#include <memory>

#include "formats/document.h"
#include "formats/lock/lock_file.h"
#include "policies/policy.h"

namespace ng {

// What an agent's profile adds to a policy: tables with a policy's keys.
struct ProfileRules {
  std::string path;
  std::vector<Node> tables;
  std::string secret;        // of the agent's credential
  bool is_login = false;     // no policy has a say in where it goes
  bool is_confined = false;  // it is only for the `requests` of these tables
};

// Everything that a policy is made from, as the operator gave it. This is what is stored.
struct PolicySource {
  std::string path;                   // for messages only
  std::string text;                   // the file's bytes; empty without one
  std::vector<std::string> allow;     // --allow TARGET
  std::vector<std::string> presets;   // --preset NAME
  std::vector<std::string> secrets;   // --secret NAME@HOST
  std::vector<std::string> privates;  // --private TARGET=CIDR
  // What those flags may allow, if not all that they name: after an update, what they allowed at the start.
  std::optional<std::vector<std::string>> private_allows;
  std::shared_ptr<const std::vector<LockFile>> locks;  // --lock and --lock-extra, if given
  std::shared_ptr<const ProfileRules> profile;         // of `agent`
  std::vector<std::string> locked_registries;          // those of the policies before an update, which stay locked
  std::string phase;                                   // --phase NAME; it must be one that a rule names
  bool any_public_name = false;  // `learn`: adds a rule for every public name on every port, and lifts the limits
  bool terminates_any = false;   // Proxying::may_inspect

  auto operator<=>(const PolicySource&) const = default;
};

// The one place where a policy is compiled and its bounds are checked. Opens no file.
// Throws Error with the file, line, cause and fix.
Policy read_policy(const PolicySource& source);

// A source that holds the file's path and its bytes as they are. Throws Error.
PolicySource load_policy_file(const std::string& path);

}  // namespace ng
