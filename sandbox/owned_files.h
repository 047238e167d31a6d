#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "sandbox/sandbox.h"

namespace ng {

// An ordinary user's sandbox has no id for root, whose files show as nobody's. Some programs take a file only from
// root or from their user. These are copies, for the user to own, of root's files that such a program would take on
// the host. None for root.
std::vector<SandboxSpec::File> owner_checked_files();

// The patterns on the Include lines of an ssh configuration. What ssh would expand for each connection becomes `*`.
std::vector<std::string> ssh_includes(std::string_view configuration);

}  // namespace ng
