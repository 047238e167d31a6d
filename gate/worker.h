#pragma once

#include "common/fd.h"

namespace ng {

// The life of a worker process: confines itself, then runs gates as the orders on `control` say, until that closes.
[[noreturn]] void run_worker(Fd control, void (*confine)());

}  // namespace ng
