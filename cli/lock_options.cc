#include "cli/lock_options.h"

#include <algorithm>

#include "common/error.h"
#include "common/limits.h"
#include "formats/lock/advisories.h"
#include "formats/lock/extras.h"
#include "io/file.h"

namespace ng {

void LockOptions::add_to(std::vector<Option>& options) {
  options.insert(
      options.end(),
      {{"--lock", &files_, "FILE", "Narrow the preset of this lock file's ecosystem to what it lists"},
       {"--lock-extra", &extras_, "PACKAGE", "Add [ECOSYSTEM:]NAME[@VERSION] to what the lock files list"},
       {"--advisories", &advisories_, "PATH", "Stop if these OSV files list a locked version as malicious"}});
}

std::shared_ptr<const std::vector<LockFile>> LockOptions::read() const {
  if (files_.empty() && extras_.empty() && advisories_.empty()) return nullptr;
  if (files_.empty()) {
    throw Error("{} has no effect alone; add --lock FILE", extras_.empty() ? "--advisories" : "--lock-extra");
  }
  if (files_.size() > bound::kLockFiles) throw Error("--lock can be given {} times; give fewer", bound::kLockFiles);
  auto locks = std::make_shared<std::vector<LockFile>>();
  for (const std::string& path : files_) locks->push_back(read_lock_file(read_file(path, bound::kLockBytes), path));
  std::ranges::move(read_lock_extras(extras_, *locks), std::back_inserter(*locks));
  if (!advisories_.empty()) refuse_malicious(*locks, advisories_);
  return locks;
}

}  // namespace ng
