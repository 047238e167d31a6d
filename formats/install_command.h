#pragma once

#include <string>
#include <string_view>

namespace ng {

// The shell command that installs just what a lock file lists, and does not change it. Empty for an unknown name.
std::string frozen_install(const std::string& name, std::string_view text);

// One line for a shell in the current directory, which runs `install` in the lock file's folder, held to it.
std::string locked_command(const std::string& policy, const std::string& lock, const std::string& install);

std::string shell_word(std::string_view text);

}  // namespace ng
