#pragma once

#include "policies/policy.h"

namespace ng {

// The hosts of the presets for these ecosystems, as the table has them. Takes from those presets all but their reads.
std::vector<LockedRegistry> take_registries(std::vector<Rule>& rules, const std::vector<std::string>& ecosystems);
// A registry on this host and port, with the paths under which its ecosystem's servers usually keep things.
LockedRegistry registry_at(const std::string& ecosystem, Target target, const std::string& root);

// "npm mirror.example.com:80,443 /root", which is how a sandbox keeps its registries through updates.
std::string text_of(const LockedRegistry& registry);
LockedRegistry parse_registry(std::string_view text);  // throws Error

}  // namespace ng
