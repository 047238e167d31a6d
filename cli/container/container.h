#pragma once

#include "cli/command.h"

namespace ng {

std::unique_ptr<Command> container_command();

}  // namespace ng
