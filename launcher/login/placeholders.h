#pragma once

#include <string>

#include "formats/login_file.h"

namespace ng {

// The random bytes in a file, which is made if it is missing. Placeholders that come from them last. Throws Error.
std::string placeholder_seed(const std::string& path);

// For those tokens that the login has. They have no expiry, and stay the same when the real ones are refreshed.
Tokens login_placeholders(const Login& login, const Tokens& real, const std::string& seed);

}  // namespace ng
