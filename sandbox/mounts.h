#pragma once

#include "sandbox/view.h"

namespace ng {

struct MountedView {
  Fd init;                 // the program for the sandbox's first process, to execute
  std::vector<Fd> copies;  // the view's, without what is mounted inside them
};

// Gives the caller's own, fresh mount namespace the view and a /proc for its PID namespace. Throws Error.
// An isolated one must have entered its root.
MountedView mount_view(const View& view);

// Throws Error if the working directory is now hidden. Otherwise makes sure that it is not beneath a new mount.
void reenter_working_directory(const View& view, const std::string& directory);

std::string generated_path(std::string_view name);  // its path in kGeneratedFolder
void make_parents(const std::string& path);
void make_mount_point(const std::string& path, bool is_folder);  // if there is none
// `files` bounds how many it holds, unless it is 0. Throws Error.
void mount_tmpfs(const std::string& path, mode_t mode, size_t files = 0);
// A mount with all that is mounted below it, where nothing that the host mounts later arrives. Throws Error.
void make_read_only(int mounted, const std::string& path);
// Gives the root that is mounted at `root` an empty /run. Throws Error.
void replace_run(const std::string& root);
void mount_proc(const std::string& root);       // and a /proc for the caller's PID namespace. Throws Error
void mount_terminals(const std::string& root);  // and an empty /dev/pts. Throws Error
// A bind mount, with all that is mounted below it, still to be attached. Throws Error.
Fd clone_mount(const std::string& path);
// Onto a symbolic link itself, not what it names: that may be hidden, as /etc/resolv.conf's often is. Throws Error.
void attach_mount(const Fd& copy, const std::string& path);

}  // namespace ng
