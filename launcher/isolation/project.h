#pragma once

#include <map>
#include <string>
#include <vector>

#include "launcher/isolation/file_state.h"
#include "launcher/isolation/findings.h"
#include "launcher/isolation/project_walk.h"
#include "launcher/isolation/repository.h"

namespace ng {

// An isolated sandbox's writable folders, as they are before the command runs.
class Project {
 public:
  // All are real paths. No git folder under one of `guarded` is mirrored, nor such a path in one. No tool of the
  // host's reads the folder `state`. Throws Error.
  Project(std::vector<std::string> writable, const std::vector<std::string>& guarded, std::string state = "");

  std::vector<Repository> repositories;
  std::vector<std::string> shared;           // the folders of those that the sandbox has as they are
  std::vector<std::string> pointers;         // the .git files that lead to those, and must stay so
  std::vector<std::string> guarded_configs;  // of git folders, which no mirror takes the credentials out of
  std::vector<std::string> sockets;          // that someone serves, and folders that could have such unseen

  // Once the sandbox is gone: makes harmless what it has left for git outside the mirrors, such as a repository of its
  // own, and lists the other changes that a tool would act on.
  void check(Findings& findings) const;

 private:
  using Files = std::map<std::string, FileState>;

  void note(const Sighting& sighting);
  void add_watched(const std::string& path, Files& into, size_t depth = 0) const;
  void disarm(const Sighting& sighting, Findings& findings) const;
  bool is_checked_git_folder(const std::string& written) const;
  void walk(Walk walk, const std::function<void(const Sighting&)>& visit) const;

  std::vector<std::string> roots_;
  std::vector<std::string> guarded_;  // with nothing writable in them
  std::string state_;
  std::vector<std::string> mirrored_;
  Files git_files_;
  std::set<std::pair<std::string, std::string>> movable_;  // the user's own hooks and settings, by name and content
  Files runs_unasked_;
  mutable size_t kept_bytes_ = 0;
};

}  // namespace ng
