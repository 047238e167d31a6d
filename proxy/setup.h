#pragma once

#include <string>
#include <vector>

#include "common/fd.h"
#include "policies/link.h"

namespace ng {

struct SecretValue {
  std::string name;
  std::string placeholder;
  std::string value;
};

// What the launcher hands a gate's proxy. All empty unless the policy has a secret, a lock or `requests`.
struct ProxySetup {
  std::string ca_certificate;  // PEM
  std::string ca_key;          // PEM
  std::vector<SecretValue> secrets;
};

// How one of those secrets is refreshed.
struct LoginSetup {
  std::string secret;
  Link token_url;  // with no host, if there is none
  std::string refresh_placeholder;
  Fd keeper;
};

}  // namespace ng
