#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>

namespace ng {

// Of a git index, as gitformat-index(5) describes it.
struct GitIndex {
  // The entries through which git may come to another repository: submodules, by path, and the folders of a sparse
  // index, by path and tree.
  std::set<std::string> submodules;
  bool may_have_others = false;  // an extension may tell git to look for entries elsewhere
  size_t staged = 0;             // a hash of the entries without their times, which `git status` renews
};

std::optional<GitIndex> read_git_index(std::string_view index, size_t hash_size);  // none if it is malformed

}  // namespace ng
