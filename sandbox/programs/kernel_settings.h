#pragma once

#include <fcntl.h>
#include <sys/mount.h>

#include <cerrno>

#include "common/fd.h"

namespace ng {

// The kernel lets uid 0 write its settings in /proc with no capability, from any namespace, and some of them name a
// program for it to run. This makes them read-only in one mount of /proc. False, with errno set, if it cannot.
inline bool protect_kernel_settings(const char* proc) {
  const Fd folder(open(proc, O_PATH | O_CLOEXEC));
  for (const char* name : {"sys", "sysrq-trigger", "irq", "bus", "fs", "acpi", "scsi", "asound", "driver",
                           "dynamic_debug", "latency_stats"}) {
    const Fd copy(open_tree(folder.get(), name, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE));
    if (!copy && errno == ENOENT) continue;
    mount_attr read_only{.attr_set = MOUNT_ATTR_RDONLY};
    if (!copy || mount_setattr(copy.get(), "", AT_EMPTY_PATH | AT_RECURSIVE, &read_only, sizeof read_only) != 0 ||
        move_mount(copy.get(), "", folder.get(), name, MOVE_MOUNT_F_EMPTY_PATH) != 0) {
      return false;
    }
  }
  return true;
}

}  // namespace ng
