#pragma once

#include <functional>
#include <string>
#include <vector>

#include "formats/git_remotes.h"
#include "policies/policy.h"

// The settings by which git and gh, in an isolated sandbox, reach the hosts of `git_fetch` and `git_push` and log in
// there. They are files, since some coding agents keep tokens out of their commands' variables.
namespace ng {

struct GitHost {
  std::string host;      // with a port other than 443
  std::string secret;    // the name of one of its own; empty if it has none
  bool has_ssh = false;  // the policy allows that too
  bool has_api = false;  // the secret also goes to a GraphQL API there, or at api.HOST
};

std::vector<GitHost> git_hosts(const Policy& policy);  // in any phase

struct GitLogins {
  std::string git;  // a configuration file
  std::string gh;   // hosts.yml; empty if no host has an API
};

GitLogins git_logins(const std::vector<GitHost>& hosts, const Checkout& checkout,
                     const std::function<std::string(const std::string& secret)>& placeholder_of);

}  // namespace ng
