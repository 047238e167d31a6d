#include "proxy/forwarding.h"

#include "common/text.h"

namespace ng {

// The proxy goes where the URL says, so that must be what the flow is admitted for, which not every Host is.
// A proxy answers TRACE with the request, login and all, and passes on no WebSocket (RFC 6455, 4.1).
void write_for_proxy(Head& request, const Name& host, const Flow& flow) {
  const WebProxy* proxy = flow.web_proxy();
  if (!proxy || host != flow.name() || request.websocket || equals_ignoring_case(request.method, "trace")) return;
  request.authority = flow.authority(/*in_url=*/true);
  request.proxy_login = proxy->credentials;
}

std::optional<Refusal> proxys_refusal(const Head& response, const WebProxy& proxy) {
  if (response.status != 407 && !find_field(response.fields, "x-squid-error")) return std::nullopt;
  std::string challenges;
  for (const auto& [name, value] : response.fields) {
    if (equals_ignoring_case(name, "proxy-authenticate")) challenges += lower(value) + ",";
  }
  const Event refusal = proxy.refusal(response.status, challenges, /*tunnel=*/0);
  return Refusal{refusal.reason, refusal.detail};
}

}  // namespace ng
