#pragma once

#include <string>
#include <vector>

#include "policies/matcher.h"

// What the patterns of `requests` have to do with git and GraphQL, and with each other.
namespace ng {

// Whether some request matches both. A few sample requests would miss a rule for just one repository or package.
bool patterns_overlap(const RequestPattern& first, const RequestPattern& second);

enum class RequestKind : uint8_t { kFetch, kPush, kGraphql };

// Whether a key has the say on requests of that kind, in place of `requests` or on top of them.
bool is_keyed(const Verdict& verdict, RequestKind kind);
bool may_match(const RequestPattern& pattern, RequestKind kind);
// Whether the verdict's `requests` let some of that kind pass, with no key to judge them.
bool passes_unjudged(const Verdict& verdict, RequestKind kind);

// The entries of one of a rule's keys, as a policy has them.
template <typename Entry>
std::vector<std::string> entry_texts(const std::optional<std::vector<Entry>>& entries) {
  std::vector<std::string> texts;
  if (!entries) return texts;
  for (const Entry& entry : *entries) {
    if constexpr (std::is_same_v<Entry, std::string>) {
      texts.push_back(entry);
    } else {
      texts.push_back(text_of(entry));
    }
  }
  return texts;
}

}  // namespace ng
