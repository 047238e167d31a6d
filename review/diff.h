#pragma once

#include <string>
#include <vector>

#include "policies/policy.h"

namespace ng {

// Something that one policy permits and another does not.
struct Gain {
  std::string subject;  // "*.example.com", or "[limits]"
  Ports ports;
  std::string phase;  // empty if it holds without one
  std::string what;
  std::string place;  // of the rule that permits it, or of the entry that forbade it
  std::string why;
};

// What `after` permits and `before` does not. It may list too much, and never too little: if it is empty, nothing
// that `before` refuses passes under `after`, in any phase, but for other spellings of git's and GraphQL's requests.
std::vector<Gain> gains(const Policy& before, const Policy& after);
// What `quiet` covers in `after` and not in `before`. That permits nothing.
std::vector<Gain> silences(const Policy& before, const Policy& after);

}  // namespace ng
