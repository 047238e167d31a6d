#include "proxy/tls/probe.h"

#include <algorithm>

namespace ng {

CertificateProbe::CertificateProbe(Flow& flow, OriginTrust& roots, const Name& server_name, bool further, Done done)
    : done_(std::move(done)),
      // An address is never sent as a server name.
      unused_(roots.connect_to(server_name.empty() ? "0.0.0.0" : server_name.text(), /*offer_http2=*/true)),
      tls_(unused_.get()),
      deadline_(flow.loop(), [this] { finish(Finding::kNoCertificate); }) {
  const auto on_dialled = [this, &flow](Connection server, const Event& failure) {
    if (!server) return finish(Finding::kNoConnection, failure.reason);
    transport_.emplace(flow.loop(), std::move(server), std::move(unused_), "", [this] { advance(); });
    deadline_.after(bound::kDialWait);
  };
  dial_ = flow.dial(on_dialled, further, Flow::Leg::kToOrigin);
}

void CertificateProbe::advance() {
  transport_->receive();
  transport_->send();
  if (!transport_->established() && transport_->input() == Input::kOpen) return;
  transport_->shut(Input::kEnded);
  transport_->send();
  constexpr std::array kOtherIssuer{X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY, X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN,
                                    X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT, X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE};
  const long result = SSL_get_verify_result(tls_);
  if (std::ranges::count(kOtherIssuer, result) > 0) return finish(Finding::kFromOthers);
  finish(result == X509_V_OK && !transport_->established() ? Finding::kNoCertificate : Finding::kFromRoots);
}

}  // namespace ng
