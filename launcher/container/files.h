#pragma once

#include <map>
#include <string>
#include <vector>

#include "common/fd.h"
#include "launcher/container/command_line.h"

namespace ng {

// The files that a container will start with: its image's and its bind mounts, as its anchor has them. They are
// hostile, and no path in them leads out.
class ContainerFiles {
 public:
  ContainerFiles(Fd root, const ContainerCommand& command);

  std::string real(const std::string& path) const;    // without links; empty if there is no such path
  std::string future(const std::string& path) const;  // the same for one that could be made
  mode_t mode(const std::string& path) const;         // 0 if there is none
  // Empty unless it is a regular file of a bounded size. The image chooses what is read, and the container gets a copy:
  // so of a mounted file there are only the certificates, unless it is a Java store that everyone may read.
  std::string read(const std::string& path) const;

  // These take a path without links.
  bool is_the_images(const std::string& path) const;  // no mount holds it
  bool is_writable_layer(const std::string& path) const { return !read_only_ && is_the_images(path); }
  bool is_unseen(const std::string& path) const;  // a mount holds it that the anchor lacks, such as a volume
  bool is_hosts(const std::string& path, const std::string& on_host) const;  // the very same file

  // What execvp would make of the program: 0 if it may run, and otherwise a shell's 126 or 127.
  int lookup_status(const std::string& program, const std::string& search_path, const std::string& directory) const;
  // A tar archive that puts these files there, as root's. Everyone may read them, and a group that could write still
  // can.
  std::string tar_of(const std::map<std::string, std::string>& files) const;

 private:
  Fd find(const std::string& path, int flags = 0) const;

  Fd root_;
  bool read_only_;
  std::vector<std::string> mounted_;
  std::vector<std::string> unseen_;
};

}  // namespace ng
