#pragma once

#include <map>
#include <string>
#include <vector>

namespace ng {

using Variables = std::map<std::string, std::string>;

// What makes a sandbox's programs trust its CA, besides whatever they trusted before. No one setting reaches them all.
struct SandboxTrust {
  SandboxTrust() = default;
  SandboxTrust(const std::string& ca_pem, const Variables& before);

  Variables variables;
  std::map<std::string, std::string> files;  // by path
};

// The machine's bundle of roots, as PEM. Empty if it has none.
std::string read_system_roots();

// A Java key store (JKS) with all that `store` trusts, and these certificates (DER). `store` is JKS, PKCS #12 or empty;
// the result is empty if it is none of them.
std::string extend_java_store(std::string_view store, const std::string& password, std::vector<std::string> added);

}  // namespace ng
