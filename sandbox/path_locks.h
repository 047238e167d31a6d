#pragma once

#include "sandbox/view.h"

namespace ng {

// Keeps the command from renaming, removing or replacing any of the view's locked paths.
//
// The kernel refuses those on a name that is a mount point anywhere in the caller's mount namespace. A bind mount in
// the view itself would also make mv and ln fail across it with EXDEV, and a nested namespace could shed it with
// pivot_root. So the mounts go on a second copy of the tree, which is put beneath the root. No path leads there, and
// every nested namespace inherits it and cannot unmount it.
//
// Call it after mount_view(), and once the command has its user namespace. Throws Error.
void lock_paths(const View& view);

// lock_paths() leaves every process of the namespace in that copy, and each calls this to return. Throws Error.
void return_to_view(const View& view);

}  // namespace ng
