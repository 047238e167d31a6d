#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ng {

bool is_within(std::string_view path, std::string_view folder);  // also if they are the same

// Every folder, symbolic link and file that opening `path` passes, in order: whoever can replace one of them decides
// where the path leads. Each is absolute, with no link before its last part. Throws Error on a loop of links.
std::vector<std::string> steps_to(const std::string& path);

}  // namespace ng
