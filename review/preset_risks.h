#pragma once

#include <vector>

#include "review/lint.h"

namespace ng {

// The risks of the presets that a policy uses. A preset's claim that writes are refused is repeated only if it holds
// for the whole policy, in every phase; otherwise the rules that let them pass are named.
std::vector<WayOut> preset_risks(const Policy& policy);

}  // namespace ng
