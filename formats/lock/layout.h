#pragma once

#include "formats/lock/lock_file.h"
#include "policies/lock.h"

// Where each ecosystem's installers look for things in a registry.
namespace ng {

// A LockTable that still grows.
struct TableDraft {
  std::vector<LockedRegistry> registries;
  std::string rows;

  void add(const LockRow& row) { row.pack_onto(rows); }
};

// Adds the requests that a package needs, apart from its files' own URLs. `url` is its package URL. Returns the path
// at which any registry has its file, if there is such a path.
std::string add_package_rows(TableDraft& table, const std::string& ecosystem, const LockedPackage& package,
                             const std::string& url);
// Adds those that belong to no package.
void add_common_rows(TableDraft& table, std::string_view ecosystem);

}  // namespace ng
