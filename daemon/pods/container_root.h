#pragma once

#include <sys/stat.h>

#include <string>
#include <vector>

#include "common/fd.h"

namespace ng::oci {

// The files that a container will see, before it exists: its root folder, with its mounts on top. All of them are
// hostile, and other containers may be changing the mounts, so the kernel is never left to follow a link.
class ContainerRoot {
 public:
  struct Mount {
    std::string destination;
    std::string source;  // on the node; empty unless it is a bind mount
  };
  struct User {
    uid_t uid = 0;
    std::vector<gid_t> groups;
  };

  ContainerRoot(const std::string& root, const std::vector<Mount>& mounts, User user);

  // Where a path leads, whether or not anything is there. Empty if it is relative or endless, or the user cannot pass.
  std::string resolve(const std::string& path) const;

  // These take what resolve() returns.
  bool exists(const std::string& path) const;
  bool is_mounted(const std::string& path) const { return &mount_of(path) != &mounts_.front(); }
  // Empty unless it is a regular file that the user may read.
  std::string read(const std::string& path) const;
  // Into the root folder, with any folders that are missing. A file keeps its owner, and all may read it.
  // Throws Error.
  void write(const std::string& path, std::string_view bytes) const;

 private:
  struct Entry {
    Fd handle;             // O_PATH, so that no device is opened
    struct stat status{};  // all zero if there is nothing
  };

  const Mount& mount_of(const std::string& path) const;
  Entry look_at(const std::string& path) const;
  bool permits(const struct stat& status, mode_t others_bit) const;

  std::vector<Mount> mounts_;  // the root folder first
  User user_;
};

}  // namespace ng::oci
