#pragma once

#include <string>
#include <vector>

#include "common/name.h"
#include "proxy/tls/handles.h"

namespace ng {

// A sandbox's own CA, as PEM.
struct Authority {
  std::string certificate;
  std::string key;
};

struct Extension {
  int id;
  std::string value;  // as in openssl.cnf
};

Key make_key();
// Without an issuer, it signs itself.
Certificate make_certificate(const std::string& name, EVP_PKEY* key, int days, std::vector<Extension> extensions,
                             X509* issuer, EVP_PKEY* issuer_key);

// Signs certificates for hosts, all with one new key.
class Issuer {
 public:
  explicit Issuer(const Authority& authority);  // throws Error

  Certificate issue(const Name& host) const;
  EVP_PKEY* host_key() const { return host_key_.get(); }

 private:
  Certificate certificate_;
  Key key_;
  Key host_key_;
};

}  // namespace ng
