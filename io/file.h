#pragma once

#include <string>
#include <string_view>

namespace ng {

// The whole file. Throws Error if it cannot be read or holds more than `most` bytes.
std::string read_file(const std::string& path, size_t most);
bool is_regular_file(const std::string& path);
// Absolute, and without symbolic links. Empty if there is no such path.
std::string real_path(const std::string& path);
// Blocks until all is written. False, with errno set, if that fails.
bool write_all(int fd, std::string_view bytes);

std::string own_variable(const std::string& name);  // of this process's environment; empty if it is not set

// Writes "namegate: LINE" to standard error.
void say(std::string_view line);

}  // namespace ng
