#pragma once

#include <span>
#include <variant>

#include "proxy/lock/state.h"
#include "proxy/request_filter.h"
#include "proxy/secrets/held.h"

namespace ng {

// What the lock says of a request: nothing, that it may be fetched as this entry, or why not.
// `asked` is where the request goes, and `verdict` is its flow's.
std::variant<std::monostate, LockEntry, Refusal> judge_by_lock(const Head& request, const Link& asked,
                                                               const Matcher& matcher, const Verdict& verdict,
                                                               const LockState& state);

// The request that goes out in the place of the sandbox's. Of that one it takes only choices from short lists: the
// method, the media type, gzip, and where a placeholder of the host's secrets stands. `secrets` are all the sandbox's.
Head fresh_request(const Head& request, const Link& link, const LockEntry& entry, const Matcher& matcher,
                   std::span<const HeldSecret> secrets, LockState& state);

}  // namespace ng
