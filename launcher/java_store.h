#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/limits.h"

// Java's key stores. Certificates are DER.
namespace ng {

bool is_jks(std::string_view store);

// A JKS with all that `store` trusts, and these certificates. `store` is JKS, PKCS #12 or empty; the result is empty if
// it is none of them, or asks for more iterations of key derivation than given.
std::string extend_java_store(std::string_view store, const std::string& password, std::vector<std::string> added,
                              uint64_t iterations = bound::kPkcs12Iterations);

// Whether a JKS or PKCS #12 file holds more than certificates.
bool java_store_has_key(std::string_view store);

// What a JKS trusts, which includes the certificate of each key.
std::vector<std::string> java_store_roots(std::string_view store);

// A JKS without the entries that hold the certificate. None if `store` is not whole, or has such an entry and another
// password.
std::optional<std::string> java_store_without(std::string_view store, const std::string& password,
                                              std::string_view certificate);

}  // namespace ng
