#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/login_file.h"
#include "formats/policy_file.h"

// How to run one coding agent: a file of policies/profiles/, or a user's copy of one. Nothing here opens a file.
namespace ng {

// A JSON file in the state folder, and what is merged into it before each run.
struct SeededFile {
  std::string path;  // relative, and without "." or ".."
  std::string patch;
};

// One way for an agent to sign in, with what the profile says for every way.
struct Credential {
  std::string secret;          // a key is in the variable of this name
  std::optional<Login> login;  // its `path` is left for the caller to choose
  std::vector<std::string> login_paths;
  std::string login_inside;  // the file of placeholders, in the state folder

  std::vector<std::string> arguments;
  std::map<std::string, std::string> variables;
  std::vector<SeededFile> files;
  ProfileRules rules;
};

struct Profile {
  std::string command;
  std::string login_advice;
  std::vector<std::string> pass;       // the user's variables that the agent gets
  std::vector<std::string> conflicts;  // variables that would send it to another service
  std::vector<std::string> expose;     // parts of its installation
  std::vector<Credential> credentials;
};

std::vector<std::string> profile_names();
std::string_view built_in_profile(std::string_view name);  // throws Error

// Takes a file's bytes. Every credential's rules are checked. Throws Error with the file, line, cause and fix.
Profile read_profile(std::string_view bytes, const std::string& path);

// What stands for ${state}, ${placeholder} and ${placeholder_end}.
struct Substitutes {
  std::string state;
  std::string placeholder;
};
std::string substituted(std::string_view text, const Substitutes& substitutes);

}  // namespace ng
