#pragma once

#include "daemon/messages.h"
#include "formats/policy_file.h"
#include "policies/policy.h"
#include "sandbox/links.h"

// What a request to attach means.
namespace ng {

// With the defaults filled in and the secrets' values trimmed. Throws Error.
api::Attach read_attach(std::string_view json, uid_t caller);
// Throws Error unless the request has one source for each of the policy's secrets, and no other.
void check_secrets(const api::Attach& request, const Policy& policy);

PolicySource policy_of(const api::Attach& request);
VethEnd veth_end_of(const api::Attach& request);
api::Network network_of(const api::Attach& request, const std::vector<Family>& families, const std::string& tap_netns);

}  // namespace ng
