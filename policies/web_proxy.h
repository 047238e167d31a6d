#pragma once

#include <optional>
#include <vector>

#include "policies/target.h"

namespace ng {

// A web proxy outside the gate: a company's, not ours.
struct WebProxy {
  Name name;                       // or, if the URL has one,
  std::optional<Address> address;  // its address
  uint16_t port = 0;
  bool tls = false;
  std::string credentials;  // for Basic: "USER:PASSWORD" in base64, or empty

  std::string text() const;  // "proxy.example.com:3128"
  bool is_at(const Name& host, const Address& at, Port destination) const;
};

// How flows leave the host.
struct Proxying {
  std::optional<WebProxy> upstream;  // --upstream-proxy
  std::vector<Target> direct;        // --no-proxy. One with no port written has every port of both protocols
  std::vector<Prefix> invented;      // --invented-range, one for each family at most
  std::vector<WebProxy> known;       // `upstream` and the environment's, without credentials. No hint may allow one
};

}  // namespace ng
