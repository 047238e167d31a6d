#pragma once

#include <sys/stat.h>

#include <set>
#include <string>
#include <vector>

#include "common/fd.h"

namespace ng::oci {

// The files that a container will see, before it exists: its root folder, with its mounts on top. All of them are
// hostile, and other containers may be changing the mounts, so the kernel is never left to follow a link.
// Any member throws Error once it has looked at too many files.
class ContainerRoot {
 public:
  struct Mount {
    std::string destination;
    std::string source;  // on the node; empty unless it is a bind mount
    bool is_read_only = false;
  };
  struct User {
    uid_t uid = 0;
    std::set<gid_t> groups;
    bool reads_all = true;   // by a capability
    bool is_mapped = false;  // in a user namespace, so its ids are not the node's
  };

  // Throws Error.
  ContainerRoot(const std::string& root, const std::vector<Mount>& mounts, User user);

  // Where a path leads, whether or not anything is there. Empty if it is relative or too long, or the user cannot pass.
  std::string resolve(const std::string& path) const;

  // These take what resolve() returns.
  bool exists(const std::string& path) const;
  // It is in the root folder, and is either a file that the user may read or a place where one can be made.
  bool can_write(const std::string& path) const;
  // It is a volume's file that the user may read, and that the container could not have renamed or removed.
  bool can_cover(const std::string& path) const;
  // Empty unless it is a regular file that the user may read.
  std::string read(const std::string& path) const;
  // Where can_write(), with any folders that are missing. A file keeps its owner and mode. Throws Error.
  void write(const std::string& path, std::string_view bytes) const;
  // Gives an open file the owner and mode of this one. If there is none, all may read it. Throws Error.
  void pass_mode(const std::string& path, const Fd& file) const;

 private:
  struct Entry {
    Fd handle;             // O_PATH, so that no device is opened
    struct stat status{};  // all zero if there is nothing
  };

  const Mount& mount_of(const std::string& path) const;
  Entry look_at(const std::string& path) const;
  bool permits(const Entry& entry, mode_t others_bit) const;
  bool is_readable(const Entry& entry) const;

  std::vector<Mount> mounts_;  // the root folder first
  User user_;
  mutable size_t lookups_ = 0;
};

}  // namespace ng::oci
