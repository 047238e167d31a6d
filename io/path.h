#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>
#include <vector>

namespace ng {

bool is_within(std::string_view path, std::string_view folder);  // also if they are the same
bool is_within_any(std::string_view path, const std::vector<std::string>& folders);
std::string parent_of(const std::string& path);                             // by its text; empty for what lies in /
std::string path_from(const std::string& folder, const std::string& path);  // `path` itself, if that is absolute
// Whether one of the shell's patterns, which are separated by spaces, matches. A * takes slashes too.
bool is_one_of(std::string_view patterns, const std::string& text);

std::string real_parent_path(const std::string& path);  // as real_path(), for all but the last part
mode_t type_of(const std::string& path);                // S_IFREG and so on, of what it leads to; 0 if to nothing
// What a pattern of the shell's, which starts with a slash, matches below a folder.
std::vector<std::string> matches(const std::string& folder, const std::string& pattern);

// Every folder, symbolic link and file that opening `path` passes, in order: whoever can replace one of them decides
// where the path leads. Each is absolute, with no link before its last part. Throws Error on a loop of links.
std::vector<std::string> steps_to(const std::string& path);

}  // namespace ng
