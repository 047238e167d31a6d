#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "policies/policy.h"

namespace ng {

// One file of policies/presets/, built into the program.
struct Preset {
  std::string name;
  std::string why;
  std::string date;
  std::vector<std::string> risks;
  std::vector<std::string> includes;         // other presets, left out when a mirror is given
  std::vector<Rule> rules;                   // none if it has no built-in host
  std::vector<std::string> mirror_requests;  // below the mirror's path; none if it takes no mirror
  std::vector<std::string> index_segments;   // endings of a mirror's path that name its index, not its root
};

std::vector<std::string> preset_names();
Preset find_preset(std::string_view name);  // throws Error

// The rules that "pypi", "npm=HOST" or "npm=https://HOST/PATH" stands for. Throws Error.
std::vector<Rule> expand_preset(std::string_view use);

}  // namespace ng
