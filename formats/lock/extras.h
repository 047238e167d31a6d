#pragma once

#include <span>

#include "formats/lock/lock_file.h"

namespace ng {

// What --lock-extra [ECOSYSTEM:]NAME[@VERSION] adds to these locks, as further ones. Throws Error.
std::vector<LockFile> read_lock_extras(const std::vector<std::string>& extras, std::span<const LockFile> locks);

}  // namespace ng
