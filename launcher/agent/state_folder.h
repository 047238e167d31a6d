#pragma once

#include <string>
#include <vector>

#include "common/fd.h"

namespace ng {

// Where one profile's agent keeps its settings and history for one project. Sandboxes write to it, also while this
// does.
//
//   $XDG_STATE_HOME/namegate/agents/PROFILE/placeholders
//                                          /PROJECT-HASH/
class StateFolder {
 public:
  // Takes a built-in profile's name or a file's real path, and the project's real path. Makes the folders. Throws
  // Error.
  StateFolder(const std::string& profile, const std::string& project);

  const std::string& path() const { return path_; }
  const std::string& root() const { return root_; }  // of every profile's and project's: no sandbox may see it
  std::string placeholders() const;

  // Merges JSON patches into a file, in one step. A link, pipe or socket in its way is replaced. Throws Error.
  void seed(const std::string& file, const std::vector<std::string>& patches) const;

 private:
  std::string root_;
  std::string path_;
  Fd folder_;
};

}  // namespace ng
