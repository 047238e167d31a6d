#pragma once

#include <string>
#include <vector>

#include "common/address.h"
#include "proxy/tls/handles.h"

namespace ng {

// The roots that origins are verified against. One per worker; it outlives the connections made with it.
// Decoding a whole system store takes OpenSSL tens of milliseconds, so a key is decoded only when a chain names its
// root.
class OriginTrust {
 public:
  OriginTrust() = default;
  OriginTrust(const OriginTrust&) = delete;

  void set_roots(std::string pem);
  // A client whose handshake fails unless the server proves that it is `host`, a name or an address. Throws Error.
  Ssl connect_to(const std::string& host, bool offer_http2);

 private:
  using Subject = Owned<X509_NAME, X509_NAME_free>;
  struct Root {
    Subject subject;
    std::string der;
  };

  void prepare();
  void load(const X509_NAME* subject, X509_STORE* store);
  static int verify(X509_STORE_CTX* chain, void* self);

  std::string pem_;
  std::vector<Root> undecoded_;
  SslContext context_;
};

}  // namespace ng
