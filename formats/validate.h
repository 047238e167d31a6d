#pragma once

#include "policies/policy.h"

namespace ng {

// Each throws Error for what is well-formed but could not be enforced as written.
void validate_rule(const Rule& rule);
void validate_reachable(const Prefix& range);
void validate_secret_host(const Policy& policy, const Secret& secret, const Target& host);
void validate_totals(const Policy& policy);
void validate_phase(const Policy& policy, const std::string& phase);

}  // namespace ng
