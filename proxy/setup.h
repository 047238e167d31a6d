#pragma once

#include <string>
#include <vector>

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

}  // namespace ng
