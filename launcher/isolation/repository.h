#pragma once

#include <optional>
#include <string>
#include <vector>

namespace ng {

// The git folder of a writable folder. The sandbox gets a mirror of it: see git_mirror.h.
struct Repository {
  std::string path;
  std::string pointer;                // the .git file or link that leads there, if there is one
  std::vector<std::string> apart;     // what is not mirrored: shared with the host, or the subject of a flag
  std::vector<std::string> frozen;    // what is only copied in, such as the files of a work tree that the sandbox lacks
  std::vector<std::string> writable;  // the sandbox's folders
  size_t hash_size = 20;
  std::vector<std::string> runs;  // the hooks and included files that it names, wherever they are
};

// All paths here are absolute and real. A project may name any folder as its git folder, so one outside `writable`
// counts only if that names the project in turn. One that this user cannot change needs no mirror.
std::optional<Repository> find_repository(const std::string& folder, const std::vector<std::string>& writable);

// Where a .git file or a commondir file leads, as it is written. Empty if nowhere.
std::string pointed_to(const std::string& path, std::string_view bytes);

}  // namespace ng
