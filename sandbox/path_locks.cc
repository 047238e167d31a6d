#include "sandbox/path_locks.h"

#include <fcntl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <filesystem>
#include <ranges>

#include "common/error.h"
#include "io/file.h"
#include "sandbox/mounts.h"

namespace ng {
namespace {

// Mounts something of the same type on `name` in `tree`. False if a folder on the way is closed to us.
bool lock_in(const Fd& tree, const std::string& name) {
  struct stat status{};
  if (fstatat(tree.get(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0) {
    const std::string stand_in = generated_path(S_ISDIR(status.st_mode) ? ".empty" : ".hidden");
    if (move_mount(clone_mount(stand_in).get(), "", tree.get(), name.c_str(), MOVE_MOUNT_F_EMPTY_PATH) == 0)
      return true;
  }
  if (errno == EACCES) return false;
  if (errno == ENOENT || errno == ENOTDIR) return true;  // hidden, and so out of reach
  throw Error("cannot keep {} in place in the sandbox: {}", name, std::strerror(errno));
}

// After --user, the working directory may lie below a folder that the user cannot enter.
void lock_from_working_directory(const Fd& tree, const std::filesystem::path& path) {
  const std::string folder = path.parent_path().lexically_relative(real_path("."));
  if (access(folder.c_str(), X_OK) != 0) return;
  const Fd copy = clone_mount(folder);
  must(move_mount(copy.get(), "", tree.get(), generated_path(".empty").substr(1).c_str(), MOVE_MOUNT_F_EMPTY_PATH),
       "keep " + path.string() + " in place in the sandbox");
  lock_in(copy, path.filename());
}

}  // namespace

void lock_paths(const View& view) {
  if (view.locked.empty()) return;
  const Fd tree = clone_mount("/");
  attach_mount(tree, generated_path(".locks"));
  for (const std::string& path : std::views::reverse(view.locked)) {  // a folder after what it holds
    if (!lock_in(tree, path.substr(1))) lock_from_working_directory(tree, path);
  }
  must(fchdir(tree.get()), "enter the copy of the sandbox's mounts");
  if (syscall(SYS_pivot_root, ".", ".") == 0) return return_to_view(view);
  // On an initramfs, or under a container's filter. The command cannot pivot either, so hiding the copy is enough.
  if (errno != EINVAL && errno != EPERM && errno != EACCES)
    must(-1, "put a copy of the sandbox's mounts beneath its root");
  attach_mount(clone_mount(generated_path(".empty")), generated_path(".locks"));
}

void return_to_view(const View& view) {
  if (!view.locked.empty()) must(chroot("/.."), "enter the sandbox's root");  // ".." crosses into a mount on top
}

}  // namespace ng
