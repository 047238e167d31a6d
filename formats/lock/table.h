#pragma once

#include <span>

#include "formats/lock/lock_file.h"
#include "policies/policy.h"

namespace ng {

// Gives the policy its lock table and warnings. It adds no rule, so it opens nothing. `kept` are the registries that
// were locked before an update, from text_of(). Throws Error.
void add_locks(Policy& policy, std::span<const LockFile> locks, const std::vector<std::string>& kept);

}  // namespace ng
