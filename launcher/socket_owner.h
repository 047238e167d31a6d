#pragma once

#include <string>

#include "gate/program_asker.h"

namespace ng {

// The name of the program that holds a socket in the network namespace with this inode, from /proc. Empty unless all
// that hold such a socket have one name, and that is found by the deadline. A program chooses its name: any bytes.
std::string socket_owner(uint64_t network, const ProgramQuestion& socket, Time deadline);

}  // namespace ng
