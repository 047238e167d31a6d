#pragma once

// Plain HTTP through the upstream proxy, which takes it as requests for whole URLs.

#include "proxy/request_filter.h"
#include "relay/flow.h"

namespace ng {

// Addresses an admitted request to the flow's proxy, if it has one. Any other request goes through a tunnel.
void write_for_proxy(Head& request, const Name& host, const Flow& flow);
// If a response that the proxy has read is known to be its own.
std::optional<Refusal> proxys_refusal(const Head& response, const WebProxy& proxy);

inline constexpr std::string_view kMayBeProxys =
    "a request got 403, which may be the upstream proxy's refusal, and not the server's";

}  // namespace ng
