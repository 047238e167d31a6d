#pragma once

// Plain HTTP through the upstream proxy, which takes it as requests for whole URLs.

#include "proxy/request_filter.h"
#include "relay/flow.h"

namespace ng {

// Addresses an admitted request to the flow's proxy, if it has one. Any other request goes through a tunnel.
void write_for_proxy(Head& request, const Name& host, const Flow& flow);
// If the response to such a request is known to be the proxy's own.
std::optional<Refusal> proxys_refusal(const Head& response, Flow& flow);

}  // namespace ng
