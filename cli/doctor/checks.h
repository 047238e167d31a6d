#pragma once

#include <functional>
#include <string>
#include <vector>

#include "common/name.h"
#include "launcher/host_options.h"

namespace ng {

struct Check {
  std::string name;
  std::vector<std::string> needs;        // earlier checks, without which this one would only repeat their failure
  std::function<std::string()> attempt;  // for trial()
};

// Each calls the code that `run` does, so a failure's advice is `run`'s own. Throws Error for a bad option.
std::vector<Check> all_checks(const HostOptions& options, const Name& lookup);

}  // namespace ng
