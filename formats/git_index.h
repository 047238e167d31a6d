#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>

namespace ng {

// The entries of a git index (gitformat-index(5)) through which git may come to another repository: submodules, by
// path, and the folders of a sparse index, by path and tree. None if git could find more than this does.
std::optional<std::set<std::string>> submodules_in(std::string_view index, size_t hash_size);

}  // namespace ng
