#pragma once

#include <map>
#include <set>
#include <string>

#include "common/fd.h"
#include "launcher/isolation/file_state.h"
#include "launcher/isolation/findings.h"
#include "launcher/isolation/repository.h"

namespace ng {

// Git replaces its files by renaming, so it needs to write to its folder, and whoever can do that can add a file that
// leads git to a program. So the sandbox has a git folder of its own, in memory, with the host's objects and refs
// mounted in it. This keeps the rest of the two alike: whatever changes on the host is copied in, and what git_rules.h
// allows is copied out. It takes git's own locks, on both sides.
class GitMirror {
 public:
  GitMirror(Repository repository, Fd inside, Findings& findings);  // throws Error

  GitMirror(const GitMirror&) = delete;
  ~GitMirror();

  enum class Pass : uint8_t {
    kRunning,
    kChecked,  // the sandbox is gone and the project has been checked, so an index may have new submodules
    kLast,     // and what is locked on the host is saved beside its place
  };
  // False if a lock kept it from finishing. From the first pass on, a change in either folder raises SIGIO.
  bool pass(Pass pass);
  void finish();  // makes the last pass, if one is needed, and adds to the findings

 private:
  using Listing = std::map<std::string, FileState>;  // by path from the git folder
  struct Known {
    FileState on_host;
    FileState inside;
    std::string original;  // of a configuration file: the host's text at the start,
    std::string given;     // and the sandbox's as last seen
    size_t staged = 0;     // of an index: as GitIndex has it, when the two were last alike,
    FileState lock;        // and ours on the host, while it has to wait
  };
  struct Change {  // to make on the host
    const std::string& path;
    const FileState& on_host;
    const FileState& like;
    const std::string& bytes;
    Pass pass;
  };
  enum class Result : uint8_t { kDone, kLocked, kLater, kHostWins };

  void list(const Fd& side, const std::string& folder, Listing& into);
  Result copy_in(const std::string& path, const FileState& on_host, const FileState& inside, Known& known);
  Result copy_out(const std::string& path, const FileState& on_host, const FileState& inside, Known& known, Pass pass);
  Result write_config(const Change& change, Known& known);
  Result write_index(const Change& change, Known& known);
  Result write(const Change& change, Known& known, bool is_precious);
  bool leads_to_the_sandbox(const std::string& path, std::string_view gitdir) const;
  void freeze_work_tree(const std::string& folder);
  // Replaces `state`, which must be what is there, and updates it. `like` gives the type, mode and time.
  Result put(const Fd& side, const std::string& path, FileState& state, const FileState& like,
             const std::string& bytes);
  std::string shown(const std::string& path) const { return findings_.shown(repository_.path + "/" + path); }

  Repository repository_;
  Fd host_;
  Fd inside_;
  Findings& findings_;
  std::map<std::string, Known> known_;
  std::set<std::string> kept_out_;
  std::map<std::pair<int, std::string>, Fd> watched_;
  bool is_first_ = true;
  bool is_settled_ = false;  // the last pass left nothing for later
};

}  // namespace ng
