#pragma once

#include <string>
#include <vector>

#include "formats/git_logins.h"
#include "sandbox/sandbox.h"

namespace ng {

// Gives a sandbox that starts in the directory the files of git_logins(), and the variables that name them.
void add_git_logins(const std::vector<GitHost>& hosts, const std::string& directory, SandboxSpec& spec);

}  // namespace ng
