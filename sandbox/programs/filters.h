#pragma once

#include <linux/filter.h>
#include <seccomp.h>

#include <vector>

#include "common/fd.h"

namespace ng {

using Filter = Owned<void, seccomp_release>;

Filter worker_filter();
Filter command_filter();
std::vector<sock_filter> command_prelude();  // instructions that go before that filter's
std::vector<sock_filter> mount_prelude();    // and before those, where proc_mount.cc is needed
Filter isolation_filter();                   // a second one, for --isolate

}  // namespace ng
