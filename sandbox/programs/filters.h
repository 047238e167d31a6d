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

}  // namespace ng
