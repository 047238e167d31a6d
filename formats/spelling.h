#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ng {

std::string join(const std::vector<std::string>& words, std::string_view separator = ", ");

// For a word that is none of the known ones: "did you mean "allow"? Known: allow, deny". It guesses only if one is
// near.
std::string suggestion(std::string_view word, const std::vector<std::string>& known);

}  // namespace ng
