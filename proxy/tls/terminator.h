#pragma once

#include <map>
#include <optional>

#include "common/clock.h"
#include "proxy/tls/authority.h"

namespace ng {

// Poses as hosts to one sandbox. It sets nothing up until it is first asked to.
class Terminator {
 public:
  explicit Terminator(Authority authority) : authority_(std::move(authority)) {}

  Ssl accept_as(const Name& host, Time now);  // throws Error
  static void decline_http2(SSL* accepted);   // before its handshake

 private:
  Authority authority_;
  std::optional<Issuer> issuer_;
  SslContext context_;
  std::map<Name, Certificate> certificates_;
  Time issued_since_;
};

}  // namespace ng
