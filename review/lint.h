#pragma once

#include <string>
#include <vector>

#include "policies/policy.h"

namespace ng {

struct Warning {
  int line = 0;
  std::string code;  // docs/policy-tools.md lists them
  std::string message;

  auto operator<=>(const Warning&) const = default;
};

// What is valid, but wider than it looks or without effect. Sorted by line.
std::vector<Warning> lint(const Policy& policy);

struct WayOut {
  std::string how;
  std::vector<std::string> hosts;
};

// How data can still leave under the policy, in any phase.
std::vector<WayOut> ways_out(const Policy& policy);

}  // namespace ng
