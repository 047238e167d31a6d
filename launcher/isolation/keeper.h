#pragma once

#include <map>
#include <string>

#include "common/fd.h"
#include "launcher/isolation/project.h"
#include "sandbox/channel.h"

namespace ng {

// The process that mirrors a project's git folders while the command runs, and checks the project afterwards. It is not
// the launcher, so that it still does that if the launcher is killed, and so that no amount of it holds the launcher
// up.
class Keeper {
 public:
  // `end` is readable once the sandbox is gone. The process must have one thread. Throws Error.
  Keeper(const Project& project, std::map<std::string, Fd> mirrors, Fd end, const std::string& directory, bool quiet);
  Keeper(const Keeper&) = delete;
  ~Keeper();  // waits for it, and so for the sandbox's end

  // Waits until the mirrors are filled; the second time, until the project is checked. False if it was killed.
  // Throws Error.
  bool await() const;

 private:
  pid_t pid_ = 0;
  Channel channel_;
};

}  // namespace ng
