#pragma once

#include <set>
#include <string_view>

namespace ng {

struct Mutations {
  std::set<std::string_view> fields;  // views of the document
  std::string_view flaw;              // why there is no telling
};

// The root fields of all of a document's mutations, by their real names and through any fragments. Which operation is
// chosen, and what directives and type conditions would leave out, plays no part.
Mutations mutations_in(std::string_view document);

}  // namespace ng
