#pragma once

#include <vector>

#include "policies/matcher.h"
#include "review/lint.h"

namespace ng {

// What lets a sandbox move refs, or publish, on a forge although `git_push` or `git_fetch` limits pushes to the name.
// `target` is the one that has that limit.
std::vector<Warning> ways_around_push(const Matcher& matcher, const Name& name, const Target& target);

}  // namespace ng
