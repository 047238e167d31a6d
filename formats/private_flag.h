#pragma once

// --private TARGET=CIDR. It adds a range to the rules that allow TARGET, and leaves them as they are otherwise. Only
// what no rule names, in any phase, does it allow by itself.

#include "formats/policy_file.h"

namespace ng {

// After all other rules have been added. Throws Error.
void add_private_flags(const PolicySource& source, Policy& policy);
// The targets that only those flags allow.
std::vector<std::string> allowed_by_private(const Policy& policy);
// The [[rule]] that gives an exact target the ranges which the flags give it; empty if they give none.
std::string private_rule_text(const Policy& policy, std::string_view target, const std::string& phase);

}  // namespace ng
