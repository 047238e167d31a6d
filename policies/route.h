#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "policies/matcher.h"

namespace ng {

// Which key has the say on a request, and what it says of the method and target. A key binds on all requests of its
// kind, so `requests` cannot lift it.
struct Route {
  enum class Kind : uint8_t {
    kPlain,     // for `requests` alone
    kGit,       // of git or LFS, and the path says all
    kPush,      // the body names refs
    kLfsBatch,  // the body says whether it is for a fetch or a push
    kGraphql,   // the body names mutations
  };

  Kind kind = Kind::kPlain;
  Reason reason = Reason::kRequestNotAllowed;  // if kAllowed, a body that the kind mentions has still to pass
  std::string detail;                          // of a refusal, safe to show
  std::string entry;                           // as in an Event

  bool lfs = false;
  std::string repository;  // without ".git"
  bool may_fetch = false;
  std::vector<const GitPattern*> refs;  // that may be pushed there

  bool is_git() const { return kind != Kind::kPlain && kind != Kind::kGraphql; }
  bool needs_body() const { return kind != Kind::kPlain && kind != Kind::kGit; }
};

// For an allowed verdict that limits requests. The target is in origin form, with its query.
Route route_of(const Verdict& verdict, std::string_view method, std::string_view target);

}  // namespace ng
