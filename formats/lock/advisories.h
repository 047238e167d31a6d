#pragma once

#include <span>

#include "formats/lock/lock_file.h"

namespace ng {

// Reads OSV records from a file, or from all .json files below a folder. Throws Error if one lists a locked version as
// malicious, naming each with its lock file and the record, or if they cannot be read. A registry's package that has
// no version stands for all its versions.
void refuse_malicious(std::span<const LockFile> locks, const std::string& advisories);

}  // namespace ng
