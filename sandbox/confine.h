#pragma once

#include <string>

#include "common/fd.h"

namespace ng {

// For good: no capabilities, not dumpable, no files, no programs, no signals to others, and internet sockets only.
// The process must have one thread. Throws Error.
void confine_worker();

// For good: no new privileges, and none of the ways out that namespaces leave open. Returns the listener for
// programs/notified_calls.h; without one, as when a filter further out has it, those calls fail. Throws Error.
Fd confine_command(bool is_isolated, bool needs_proc_mounts);

// Takes on a user's uid, gid, groups, HOME, USER and LOGNAME. `name` may be a number. Throws Error.
void become_user(const std::string& name);

}  // namespace ng
