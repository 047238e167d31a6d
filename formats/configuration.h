#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "formats/tools.h"

namespace ng {

// Asks files and the environment where a tool gets its packages. Runs nothing.
class Configuration {
 public:
  // `files` are the project's, from `directory` and the shallowest first. With none, nothing has a say that the project
  // around `directory` can edit.
  Configuration(const std::string& directory, std::optional<std::vector<std::string>> files);

  std::vector<Source> sources(const std::string& tool);  // the main registry first
  std::string file_text(const std::string& path);        // empty if it is missing or unreadable

  std::vector<std::string> notes;  // what was not read, and why
  std::set<std::string> skipped;   // files of the project to leave out

 private:
  bool is_the_projects(const std::string& path) const;
  std::string installation_of(std::string_view program) const;
  std::vector<std::string> npm_files();
  std::vector<std::string> own_files(std::string_view place);
  std::vector<Source> in_file(const Setting& setting, const std::string& path, const std::string& shown,
                              bool in_project);
  std::vector<Source> look_up(const Setting& setting, std::string_view place);
  bool settles(const std::vector<Source>& mains, std::string_view tool) const;
  std::vector<Source> built_in(std::string_view name);
  std::vector<Source> with_channels_placed(const std::vector<Source>& sources);

  std::string directory_;
  std::string project_;  // its outermost folder; empty if there is none
  std::optional<std::vector<std::string>> files_;
};

// For --preset: a preset that has no host of its own and is given none becomes "NAME=URL" for each registry in the
// user's own configuration. Says on standard error what it leaves out. Throws Error if there is none. `shown` is as for
// preset_use().
std::vector<std::string> with_own_registries(std::vector<std::string> presets, bool shown = true);

}  // namespace ng
