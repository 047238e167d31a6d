#pragma once

#include <string>
#include <string_view>

#include "common/address.h"
#include "common/name.h"
#include "common/ports.h"

namespace ng {

// One entry of `allow` or `deny`: some hosts, on some ports.
struct Target {
  enum class Kind : uint8_t { kName, kWildcard, kAnyName, kAddresses };

  Kind kind = Kind::kName;
  Name name;      // kName; for kWildcard, what follows "*."
  Prefix prefix;  // kAddresses
  Ports ports;    // of one protocol, or all of both
  bool ports_written = false;
  int line = 0;  // in its policy file; 0 if it came from elsewhere

  std::string host_text() const;  // "*.example.com", "10.0.0.0/8", "any_public_name"
  std::string text() const;       // as a policy would have it; ports only if they were written
  bool covers(const Name& other) const;
};

}  // namespace ng
