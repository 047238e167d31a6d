#pragma once

#include <string>
#include <vector>

#include "formats/writer.h"

namespace ng {

// What a project's files and the user's configuration say that an install needs.
struct Survey {
  // Requests to one host, for a dependency outside any registry.
  struct Download {
    Item target;
    std::vector<std::string> requests;
  };
  struct Lock {
    std::string path;     // from the project's folder
    std::string install;  // the shell command that keeps to it
  };

  std::vector<Item> presets;
  std::vector<Download> downloads;
  std::vector<Lock> locks;
  std::vector<Item> allow;                   // registries that are addresses
  std::vector<std::string> from_repository;  // "HOST (FILE)": whoever wrote the project chose these
  std::vector<std::string> notes;            // what was left out, and why

  // For a coding agent
  std::string git_rules;  // as TOML, with the secret
  std::vector<Item> git_entries;
  std::string pushed;         // the repository; empty if there is none
  std::string token;          // the secret's name
  std::string token_command;  // that prints the user's own, if one is known

  std::string policy() const;
};

// Reads files and the environment, and runs nothing. `wanted` are presets to take without a manifest. Throws Error.
Survey survey_project(const std::string& directory, const std::vector<std::string>& wanted);

}  // namespace ng
