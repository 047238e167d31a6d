#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/folder.h"

// What a sandbox may leave in a git folder: whatever git only reads as data. All of these are pure.
namespace ng {

enum class GitFile : uint8_t {
  kData,
  kIndex,      // data, but it can lead git into a repository in the project
  kConfig,     // see merge_git_config()
  kChecked,    // see harmless_part()
  kCommonDir,  // leads to another folder's hooks and configuration
  kRuns,       // hooks, and other ways to a program
  kForeign,    // some other tool's, or a later git's
  kIgnored,    // locks and samples
};

inline constexpr std::string_view kSetAside = ".untrusted";  // ends the name of a file that git must not use

GitFile kind_of_git_file(std::string_view path, bool is_folder = false);  // from the git folder
// The folders that are large, and hold nothing but data. The sandbox has the host's own.
bool is_shared_git_folder(std::string_view path);
bool is_git_folder(std::string_view name, const std::vector<FolderEntry>& entries);

// Of a file of kind kChecked or kCommonDir: all of it, or a rebase's steps with its commands as comments, or none.
std::optional<std::string> harmless_part(std::string_view path, std::string_view bytes);

struct MergedConfig {
  std::string text;
  std::vector<std::string> refused;  // names of settings
  std::vector<std::string> urls;     // that git may now fetch from or push to
};
// Applies to `host` the harmless ones of the changes from `given` to `changed`. `original` is what the host had at the
// start: its remotes stay where they are. Nothing of `changed` is copied; its settings are written anew.
MergedConfig merge_git_config(std::string_view original, const std::string& host, std::string_view given,
                              std::string_view changed);

// A repository's configuration as the sandbox gets it: with no credentials, and no signing, for which it has no key.
// For a mirror, `git gc` also leaves refs unpacked, as the host would miss them until packed-refs is copied out.
std::string config_for_sandbox(const std::string& host, bool is_mirror);

}  // namespace ng
