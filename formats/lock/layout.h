#pragma once

#include "formats/lock/lock_file.h"
#include "policies/lock.h"

// Where each ecosystem's installers look for things in a registry.
namespace ng {

// The requests that a package needs, apart from its files' own URLs. `url` is its package URL.
std::vector<LockEntry> registry_entries(const std::string& ecosystem, const LockedPackage& package,
                                        const std::string& url);
// Those that belong to no package. Throws Error if there is no such ecosystem.
std::vector<LockEntry> common_entries(const std::string& ecosystem);

}  // namespace ng
