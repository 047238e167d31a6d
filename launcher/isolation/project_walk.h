#pragma once

#include <functional>
#include <string>
#include <vector>

#include "launcher/isolation/git_rules.h"

namespace ng {

// Something in a writable folder through which a command could reach outside, now or later.
struct Sighting {
  enum Kind : uint8_t {
    kSocket,
    kUnlisted,      // a folder that can be entered but not read, or that could not be opened or listed whole
    kSharedFolder,  // of a mirrored git folder
    kGitPointer,    // a .git that is not a folder
    kGitFile,       // a link, or a file that is more than data, in a git folder or a part of one that is not mirrored
    kRunsUnasked,   // a file or folder that an editor, an agent or the like takes commands from
  };
  Kind kind;
  int folder;  // open while it is being visited
  std::string name;
  std::string path;
  std::string in_git;  // of a kGitFile, its path from the git folder
};

enum class Walk : uint8_t {
  kWhole,
  kQuick,  // at the start: without git's loose objects, whose 256 folders take as long as the rest of a small one
};

// Looks at every folder below a real path, and follows no link. One that its owner has closed is opened meanwhile.
// Visits come one at a time, from any thread and in no order.
void walk_project(const std::string& root, const std::vector<std::string>& mirrored, Walk walk,
                  const std::function<void(const Sighting&)>& visit);

}  // namespace ng
