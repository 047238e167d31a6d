#pragma once

#include "policies/policy.h"

namespace ng {

bool share_a_name(const Target& one, const Target& other);

// Each throws Error for what is well-formed but could not be enforced as written.
void validate_rule(const Rule& rule);
void validate_reachable(const Prefix& range);
void validate_not_loopback(const Target& target);
void validate_secret_host(const Policy& policy, const Secret& secret, const Target& host);
void validate_totals(const Policy& policy);
void validate_phase(const Policy& policy, const std::string& phase);

// A sentence for each allowed name like `localhost`. A file may list one, though that does nothing.
std::vector<std::string> loopback_warnings(const Policy& policy);

}  // namespace ng
