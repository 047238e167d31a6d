#pragma once

#include <string>
#include <vector>

#include "common/fd.h"

namespace ng {

// The paths of --hide and --read-only. Nothing is made or removed under them on the host.
struct GuardedPaths {
  std::vector<std::string> hidden;
  std::vector<std::string> read_only;
  bool is_isolated = false;  // then that goes for every path, and the home folder is hidden

  // These take a path without links.
  bool hides(const std::string& path) const;
  bool holds(const std::string& path) const;
};

// Without symbolic links, also if its last parts do not exist yet. Empty if only / does.
std::string future_path(const std::string& path);

// A file that a sandbox needs on the host. If there is none, this makes a blank, and the last run to use it removes it.
// No link is followed, anywhere in the path.
class MountPoint {
 public:
  // `blank` is what such a file holds, and no one else's would. Without `may_change`, this only holds what is there.
  MountPoint(std::string path, std::string blank, bool may_change);
  MountPoint(const MountPoint&) = delete;
  ~MountPoint();

  bool exists() const { return static_cast<bool>(file_); }

 private:
  bool hold();

  std::string path_;
  std::string blank_;
  bool may_change_;
  Fd file_;  // under a shared lock, since removing it would take another run's mount away
};

// Removes a blank that no run uses, and the empty folders that any run made for it.
void remove_blank(const std::string& path, const std::string& blank, const GuardedPaths& guarded = {});

}  // namespace ng
