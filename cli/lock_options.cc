#include "cli/lock_options.h"

#include <algorithm>

#include "common/error.h"
#include "common/limits.h"
#include "common/text.h"
#include "formats/lock/advisories.h"
#include "formats/lock/extras.h"
#include "io/file.h"
#include "io/path.h"

namespace ng {
namespace {

// A pull request can make its lock file a link to any other, of which an error would then quote a part.
LockFile load_lock_file(const std::string& path) {
  const std::string real = real_path(path);
  const std::string folder = parent_of(real_parent_path(path));
  if (!real.empty() && !is_within(real, folder) && !is_within(real, real_path("."))) {
    throw Error("{} is a link to a file outside its folder; if that is meant, name the file itself", printable(path));
  }
  return read_lock_file(read_file(path, bound::kLockBytes), path);
}

}  // namespace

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
  for (const std::string& path : files_) locks->push_back(load_lock_file(path));
  std::ranges::move(read_lock_extras(extras_, *locks), std::back_inserter(*locks));
  if (!advisories_.empty()) refuse_malicious(*locks, advisories_);
  return locks;
}

}  // namespace ng
