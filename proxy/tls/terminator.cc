#include "proxy/tls/terminator.h"

#include "common/limits.h"

namespace ng {
namespace {

int choose_protocol(SSL* tls, const uint8_t** chosen, uint8_t* size, const uint8_t* offered, unsigned offered_size,
                    void*) {
  std::string_view ours = "\x02h2\x08http/1.1\x08http/1.0";
  if (SSL_get_app_data(tls)) ours.remove_prefix(3);
  const int outcome =
      SSL_select_next_proto(const_cast<uint8_t**>(chosen), size, reinterpret_cast<const uint8_t*>(ours.begin()),
                            ours.size(), offered, offered_size);
  return outcome == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

}  // namespace

void Terminator::decline_http2(SSL* accepted) { SSL_set_app_data(accepted, accepted); }

Ssl Terminator::accept_as(const Name& host, Time now) {
  if (!context_) {
    issuer_.emplace(authority_);
    context_ = make_context(true);
    SSL_CTX_set_alpn_select_cb(context_.get(), choose_protocol, nullptr);
  }
  if (certificates_.size() >= bound::kLeafCertificates || now - issued_since_ > 24h) {
    certificates_.clear();
    issued_since_ = now;
  }
  Certificate& certificate = certificates_[host];
  if (!certificate) certificate = issuer_->issue(host);

  Ssl tls(checked(SSL_new(context_.get())));
  checked(SSL_use_certificate(tls.get(), certificate.get()));
  checked(SSL_use_PrivateKey(tls.get(), issuer_->host_key()));
  SSL_set_accept_state(tls.get());
  return tls;
}

}  // namespace ng
