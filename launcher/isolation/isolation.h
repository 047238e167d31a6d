#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/git_logins.h"
#include "formats/tool_settings.h"
#include "launcher/isolation/keeper.h"
#include "launcher/trust.h"
#include "sandbox/sandbox.h"

namespace ng {

// --isolate: what of the host's files and variables a command has, and the care of what it leaves behind. It must
// outlive the sandbox.
class Isolation {
 public:
  // Takes the values of --write and --env, and the real path of an agent's state folder, if there is one. Throws Error.
  Isolation(const std::vector<std::string>& write, const std::vector<std::string>& env, std::string state = "");
  // Before apply(): git and gh are to log in to the policy's git hosts, with their secrets' placeholders.
  void log_git_in(const Policy& policy) { git_hosts_ = git_hosts(policy); }

  const Variables& variables() const { return variables_; }
  // The absolute form of a flag's path. Throws Error if a link in a writable folder leads it out of there.
  std::string named_path(const std::string& path, std::string_view flag) const;
  // Adds the places and the user's settings to a spec that is otherwise whole. Throws Error.
  void apply(SandboxSpec& spec);

  void keep(Sandbox& sandbox, bool quiet);  // once it is built. The process must have one thread. Throws Error
  void await_start() const;                 // before the command runs. Throws Error
  void await_end() const;                   // after it has. Throws Error
  std::string reminder() const;

 private:
  std::string trusted(const std::string& path) const;
  void add_system(SandboxSpec& spec) const;
  void add_project(SandboxSpec& spec) const;
  void add_toolchains(SandboxSpec& spec);
  void show(const std::string& path, SandboxSpec& spec) const;
  std::optional<std::string> public_part(const std::string& path, SettingsFormat format, SandboxSpec& spec);

  std::string directory_;
  std::string state_;
  std::vector<std::string> homes_;       // $HOME first
  std::vector<std::string> real_homes_;  // of those that exist
  std::string user_;                     // as a line of /etc/passwd
  std::vector<std::string> write_;       // as given, but absolute
  std::vector<std::string> writable_;    // real, and the working directory first
  Variables variables_;
  std::vector<GitHost> git_hosts_;
  size_t withheld_ = 0;
  size_t included_ = 0;
  std::optional<Project> project_;
  std::optional<Keeper> keeper_;
};

}  // namespace ng
