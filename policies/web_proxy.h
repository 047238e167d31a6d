#pragma once

#include <optional>
#include <vector>

#include "common/event.h"
#include "policies/target.h"

namespace ng {

// A web proxy outside the gate: a company's, not ours.
struct WebProxy {
  Name name;                       // or, if the URL has one,
  std::optional<Address> address;  // its address
  uint16_t port = 0;
  bool tls = false;
  std::string credentials;  // for Basic: "USER:PASSWORD" in base64, or empty
  std::string roots;        // --upstream-ca, as PEM: what it would sign with, if it inspects TLS

  std::string host() const { return address ? address->text() : name.text(); }
  std::string text() const;  // "proxy.example.com:3128"
  bool is_at(const Name& host, const Address& at, Port destination) const;

  std::string connect_request(std::string_view authority) const;
  // What it means by a status of 300 or more. `challenges` is its Proxy-Authenticate, in lower case, and `tunnel` the
  // port that CONNECT asked for, or zero.
  Event refusal(int status, std::string_view challenges, uint16_t tunnel) const;
};

// How flows leave the host.
struct Proxying {
  std::optional<WebProxy> upstream;  // --upstream-proxy
  std::vector<Target> direct;        // --no-proxy. One with no port written has every port of both protocols
  std::vector<Prefix> invented;      // --invented-range, one for each family at most
  std::vector<WebProxy> known;       // `upstream` and the environment's, without credentials. No hint may allow one

  // If so, the gate must be ready to terminate any TLS.
  bool may_inspect() const { return upstream && !upstream->roots.empty(); }
  // Whether the name is for the proxy to resolve: no port of it is direct.
  bool resolves(const Name& name) const;
  // Whether a flow leaves through the proxy. It has no name under an address rule.
  bool carries(const Name& name, const Address& address, Port port) const;
};

}  // namespace ng
