#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "policies/policy.h"

namespace ng {

inline constexpr std::string_view kAnyoneWrites = "Anyone with an account can write to the host";

// One file of policies/presets/, built into the program.
struct Preset {
  std::string name;
  std::string why;
  std::string date;
  std::vector<std::string> risks;            // as they are with no other rule in the policy
  std::vector<RequestPattern> writes;        // if there are any, the last risk says that they are refused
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
