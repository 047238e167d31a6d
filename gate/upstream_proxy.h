#pragma once

#include "proxy/tls/origin_trust.h"
#include "relay/gatekeeper.h"
#include "resolver/lookups.h"

namespace ng {

// What a worker has found out about --upstream-proxy. Its name is the only one that is looked up for a tunnelled flow.
class KnownProxy final : public UpstreamProxy {
 public:
  KnownProxy(Loop& loop, Upstream& upstream, const HostNames& names, OriginTrust& trust, WebProxy url);

  const WebProxy& url() const override { return url_; }
  void find(std::weak_ptr<std::function<void()>> done) override;
  const std::vector<Address>& addresses() const override { return addresses_; }
  Ssl tls_client() override { return trust_.connect_to(url_.host(), /*offer_http2=*/false); }
  std::unique_ptr<Dial> probe(Flow& flow, const Name& shown, bool further, std::function<void(Reason)> done) override;

  // All that the proxy can go by when it chooses what to inspect: the flow's name, address and port, and its SNI.
  using Tunnel = std::tuple<Name, Address, Port, Name>;
  bool may_inspect() const { return !url_.roots.empty(); }
  std::optional<bool> inspects(const Tunnel& tunnel) const;  // none if that has not lately been seen
  void note(const Tunnel& tunnel, bool inspects, Duration lasting);
  // Looks its name up again if the answer is old, and keeps the old one meanwhile.
  void refresh();
  bool is_at(const Name& name, const Address& address, Port port) const;

 private:
  void ask_next();
  void on_answer(const Answer& answer);

  Loop& loop_;
  const HostNames& names_;
  OriginTrust& trust_;
  WebProxy url_;
  OriginTrust own_roots_;
  std::map<Tunnel, std::pair<bool, Time>> inspected_;  // until then

  Lookups lookups_;
  std::vector<Address> addresses_;
  Time expiry_;
  std::vector<Name> untried_;  // along the search list
  size_t unanswered_ = 0;
  Answer found_;
  std::vector<std::weak_ptr<std::function<void()>>> waiters_;
};

}  // namespace ng
