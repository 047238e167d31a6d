#pragma once

#include <string>
#include <string_view>
#include <vector>

// The list of commands that opens a push, and the report that answers it: gitprotocol-pack(5).
namespace ng {

struct PushCommands {
  struct Command {
    std::string_view ref;
    bool deletes = false;
  };
  std::vector<Command> commands;
  std::string_view capabilities;
  size_t size = 0;        // of the list and any push options, or 0 if its end has not come
  std::string_view flaw;  // why a server might do more than these commands

  bool asks_for(std::string_view capability) const;
};

// The result holds views of `bytes`.
PushCommands read_commands(std::string_view bytes);

// Says that no ref was updated. `reasons` has a line for each command; `failure` is of the push as a whole, or empty.
std::string refusal_report(const PushCommands& push, const std::vector<std::string>& reasons, std::string_view failure);

}  // namespace ng
