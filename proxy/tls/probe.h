#pragma once

#include "proxy/tls/origin_trust.h"
#include "proxy/transport.h"
#include "relay/flow.h"

namespace ng {

// Shakes hands with a flow's server, only to see whether its certificate comes from one of some roots. It sends no
// data.
class CertificateProbe final : public Dial {
 public:
  enum class Finding : uint8_t { kFromRoots, kFromOthers, kNoCertificate, kNoConnection };
  // The last thing done, so it may destroy this. The failure of a dial is recorded already.
  using Done = std::function<void(Finding, Reason failure)>;

  CertificateProbe(Flow& flow, OriginTrust& roots, const Name& server_name, bool further, Done done);

 private:
  void advance();
  void finish(Finding finding, Reason failure = Reason::kAllowed) { std::exchange(done_, nullptr)(finding, failure); }

  Done done_;
  Ssl unused_;
  const SSL* tls_;
  std::unique_ptr<Dial> dial_;
  std::optional<Transport> transport_;
  Timer deadline_;
};

}  // namespace ng
