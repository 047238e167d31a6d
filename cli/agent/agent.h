#pragma once

#include "cli/command.h"

namespace ng {

std::unique_ptr<Command> agent_command();

}  // namespace ng
