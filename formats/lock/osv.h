#pragma once

#include <absl/container/flat_hash_map.h>

#include <span>

#include "formats/lock/lock_file.h"

namespace ng::lockfile {

struct Value;

// Holds OSV records against the locked packages. Opens no file.
class MaliciousSearch {
 public:
  explicit MaliciousSearch(std::span<const LockFile> locks);

  // Takes a JSON file of one record or a list of them; other JSON has no records. Throws Error if it is damaged.
  void read(std::string_view bytes, const std::string& path);
  size_t records() const { return records_; }
  // One line for each locked package that is listed as malicious, in the order of the locks.
  std::vector<std::string> findings() const;

 private:
  struct Locked {
    const LockFile* lock;
    const LockedPackage* package;
    std::string finding;
  };

  void read_record(const Value& record, const std::string& path);

  std::vector<Locked> locked_;
  absl::flat_hash_map<std::string, std::vector<size_t>> by_name_;
  size_t records_ = 0;
};

}  // namespace ng::lockfile
