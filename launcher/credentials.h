#pragma once

// What a sandbox is given in place of the real thing: a CA of its own, and placeholders.

#include <optional>
#include <string>
#include <vector>

#include "policies/policy.h"
#include "proxy/tls/authority.h"

namespace ng {

// The names at and below which the policy has TLS terminated, in any phase. None if that may be any name.
std::optional<std::vector<Name>> terminated_names(const Policy& policy);
// A new CA that can vouch for those names and the ones below them only.
Authority make_authority(const std::optional<std::vector<Name>>& names);

// A random stand-in with the value's public prefix and, unless that would make it guessable, its length. That of a JWT
// is a JWT too. A value that is `renewed` outlasts its own expiry, and so does the stand-in. With a `seed`, it is the
// same each time.
std::string make_placeholder(std::string_view value, bool renewed = false, std::string seed = "");
std::string placeholder_digits(size_t count, std::string_view seed);

}  // namespace ng
