#pragma once

#include "cli/command.h"

namespace ng {

std::unique_ptr<Command> serve_command();
std::unique_ptr<Command> attach_command();
std::unique_ptr<Command> update_command();
std::unique_ptr<Command> allow_command();
std::unique_ptr<Command> detach_command();
std::unique_ptr<Command> list_command();
std::unique_ptr<Command> show_command();
std::unique_ptr<Command> watch_command();

}  // namespace ng
