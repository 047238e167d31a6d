#pragma once

#include "relay/dialer.h"
#include "relay/tunnel.h"

namespace ng {

// Connects a flow by way of the upstream proxy: its addresses, a connection, TLS if it has that, and a tunnel.
// If any of them fails, so does the flow. Nothing here dials the flow's own destination.
class ProxyDialer final : public Dial {
 public:
  ProxyDialer(TrackedFlow& flow, UpstreamProxy& proxy, Flow::Leg leg, Flow::Dialled done, TrackedFlow::Share share);

 private:
  void connect();
  void on_connected(Connection connection, const Event& failure);
  void advance();
  void fail(const Event& failure);
  void finish(const Event& failure = {});

  TrackedFlow& flow_;
  UpstreamProxy& proxy_;
  Flow::Leg leg_;
  Flow::Dialled done_;
  std::shared_ptr<std::function<void()>> on_found_;
  Dialer dialer_;
  Connection connection_;
  std::optional<TunnelRequest> request_;
  std::optional<Watch> watch_;
  Timer deadline_;
};

}  // namespace ng
