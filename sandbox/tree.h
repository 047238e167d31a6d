#pragma once

#include <sys/types.h>

#include <functional>
#include <map>
#include <string>
#include <vector>

namespace ng {

// A small folder's content, in memory.
struct TreeEntry {
  mode_t mode = 0;    // with the type: a file, a symbolic link or a folder
  std::string bytes;  // for a link, its target
  uid_t owner = 0;
  gid_t group = 0;
  bool operator==(const TreeEntry&) const = default;
};
using Tree = std::map<std::string, TreeEntry>;  // by path: "." is the folder itself, and the rest start with "./"

// None of these follows a symbolic link, or blocks on what it finds. All throw Error.
Tree read_tree(int folder);
// Touches only the paths in which the two differ, and replaces each file in one step. Does all that it can before it
// throws, and notes that in `known`. `seen` is what the folder held when last read or written, and is kept so: an entry
// that someone else has changed since is left alone, which counts as a failure.
void change_tree(int folder, Tree& known, const Tree& wanted, Tree* seen = nullptr);
// Removes, from both, the half-made files that a killed change_tree() has left.
void remove_drafts(int folder, Tree& tree, const std::function<bool(const std::string&)>& is_spared);
void add_to_tree(int folder, const Tree& entries);

}  // namespace ng
