#pragma once

#include <string>

#include "launcher/worker_process.h"

namespace ng {

// Waits, after the command has ended with `status`, for servers to take what it sent last: with no gate, the kernel
// would have gone on delivering that. A signal ends the wait, and one that killed the command keeps it short.
void drain(Loop& loop, WorkerProcess& worker, const std::string& id, int status, bool quiet);

}  // namespace ng
