#pragma once

#include <string>
#include <vector>

#include "common/fd.h"

namespace ng {

// A file on the host for a sandbox's own to be mounted on. If there is none, this makes one that says nothing, and the
// last run to use it removes it.
class MountPoint {
 public:
  MountPoint(std::string path, std::string blank);  // `blank` is what such a file holds
  MountPoint(const MountPoint&) = delete;
  ~MountPoint();

  bool exists() const { return static_cast<bool>(file_); }

 private:
  bool hold();

  std::string path_;
  std::string blank_;
  std::vector<std::string> made_folders_;
  Fd file_;  // under a shared lock, since removing it would take another run's mount away
};

}  // namespace ng
