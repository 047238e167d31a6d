#pragma once

#include <string>
#include <vector>

#include "formats/tool_settings.h"
#include "launcher/trust.h"

namespace ng {

bool is_installation(const std::string& folder);  // of Python, conda, Go, Java or Node

// Where the user's own tools and their settings may be. The paths need not exist.
struct Toolchains {
  Toolchains(const Variables& variables, const std::string& home);

  std::vector<std::string> programs;  // to show, read-only
  std::vector<std::string> scratch;   // that the tools write to, and that hold credentials or private sources
  std::vector<std::string> hidden;    // among the programs
  std::vector<std::pair<std::string, SettingsFormat>> settings;

 private:
  void add_installation(const std::string& root);
};

}  // namespace ng
