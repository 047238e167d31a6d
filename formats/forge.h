#pragma once

#include <string>
#include <vector>

#include "formats/git_remotes.h"
#include "formats/project.h"

namespace ng {

// Adds the rules by which a coding agent fetches a checkout's repositories, pushes its own branches, and on GitHub
// opens pull requests. `github_hosts` are servers that the user is known to run GitHub Enterprise on.
void add_forge_rules(const Checkout& checkout, const std::vector<std::string>& github_hosts, Survey& survey);

std::vector<std::string> own_github_hosts();  // by gh's variable and files

}  // namespace ng
