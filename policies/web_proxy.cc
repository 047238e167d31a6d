#include "policies/web_proxy.h"

#include <fmt/format.h>

#include <algorithm>

namespace ng {

std::string WebProxy::text() const {
  return address ? Endpoint{*address, port}.text() : fmt::format("{}:{}", name.text(), port);
}

bool WebProxy::is_at(const Name& host, const Address& at, Port destination) const {
  return destination == Port{port} && (address ? at == *address : host == name);
}

std::string WebProxy::connect_request(std::string_view authority) const {
  return fmt::format("CONNECT {0} HTTP/1.1\r\nHost: {0}\r\n{1}\r\n", authority,
                     credentials.empty() ? "" : "Proxy-Authorization: Basic " + credentials + "\r\n");
}

// None of the proxy's own words are repeated, since they may hold the request, and a sandbox gets to read these.
Event WebProxy::refusal(int status, std::string_view challenges, uint16_t tunnel) const {
  if (status == 407) {
    const bool takes_basic = challenges.empty() || challenges.find("basic") != std::string_view::npos;
    return {.reason = Reason::kProxyAuthentication,
            .detail = !takes_basic
                          ? "it does not offer Basic; for NTLM or Kerberos, name a local relay that speaks them"
                      : credentials.empty() ? "it wants a login; write USER:PASSWORD@ in the URL of --upstream-proxy"
                                            : "it does not accept the login in the URL of --upstream-proxy"};
  }
  if (status >= 500 && status <= 504 && status != 501) {
    return {.reason = Reason::kDialFailed,
            .detail = fmt::format("the upstream proxy answered {}; if the host is internal, use --no-proxy", status)};
  }
  return {
      .reason = Reason::kProxyRefused,
      .detail = fmt::format("it answered {}{}; ask its operator, or use --no-proxy if the host needs no proxy", status,
                            tunnel == 0 || tunnel == 443 ? "" : ", and many allow tunnels to port 443 only")};
}

bool Proxying::resolves(const Name& name) const {
  return upstream && std::ranges::none_of(direct, [&](const Target& target) { return target.covers(name); });
}

bool Proxying::carries(const Name& name, const Address& address, Port port) const {
  return upstream && std::ranges::none_of(direct, [&](const Target& target) {
           const bool covers = target.kind == Target::Kind::kAddresses ? target.prefix.contains(address)
                                                                       : !name.empty() && target.covers(name);
           return covers && target.ports.contains(port);
         });
}

}  // namespace ng
