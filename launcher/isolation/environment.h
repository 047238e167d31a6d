#pragma once

#include <string>
#include <vector>

#include "launcher/trust.h"

namespace ng {

// What an isolated command gets of the caller's variables. Each of `named` is NAME or NAME=VALUE. Throws Error.
Variables isolated_variables(const Variables& own, const std::vector<std::string>& named);

// The files and folders of CAs that those name.
std::vector<std::string> trust_paths(const Variables& variables);

}  // namespace ng
