#pragma once

#include <optional>
#include <string>

#include "policies/matcher.h"
#include "proxy/http/message.h"

namespace ng {

// Why a request goes no further.
struct Refusal {
  Reason reason = Reason::kNotAllowed;
  std::string detail;
  std::string package;  // as in an Event
  bool quiet = false;
};

// Finds the one host that a request names, and leaves its target in origin form. `port` is the one it was sent to.
std::optional<Refusal> check_host(Head& request, bool tls, uint16_t port, Name& host);
// Applies the `requests` of the rules that admitted the flow, and leaves the target as they saw it.
std::optional<Refusal> check_request(Head& request, const Verdict& verdict);
// Whether frameworks or front ends let the field stand in for the method, path or host that was judged.
bool overrides_request(const Field& field);

// Our own answer, whose status line and body both give the reason: most clients show only one of them.
Message answer_for(const Refusal& refusal, const Name& host, bool with_body);

}  // namespace ng
