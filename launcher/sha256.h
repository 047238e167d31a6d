#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <openssl/sha.h>

#include <array>
#include <string>
#include <string_view>

#include "proxy/tls/handles.h"

namespace ng {

inline std::string sha256_hex(std::string_view bytes) {
  start_openssl();
  std::array<uint8_t, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size(), digest.data());
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

}  // namespace ng
