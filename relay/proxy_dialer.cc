#include "relay/proxy_dialer.h"

namespace ng {

ProxyDialer::ProxyDialer(TrackedFlow& flow, UpstreamProxy& proxy, Flow::Leg leg, Flow::Dialled done,
                         TrackedFlow::Share share)
    : flow_(flow),
      proxy_(proxy),
      leg_(leg),
      done_(std::move(done)),
      on_found_(std::make_shared<std::function<void()>>([this] { flow_.attempt([this] { connect(); }); })),
      dialer_(flow, std::bind_front(&ProxyDialer::on_connected, this), std::move(share), Reason::kProxyUnreachable),
      deadline_(flow.loop(), [this] {
        flow_.attempt(
            [this] { fail({.reason = Reason::kDialFailed, .detail = "the upstream proxy did not answer in time"}); });
      }) {
  proxy_.find(on_found_);
}

void ProxyDialer::connect() {
  std::vector<Address> addresses = proxy_.addresses();
  const bool was_found = !addresses.empty();
  std::erase_if(addresses, [&](const Address& address) { return !flow_.may_leave_by(address.family()); });
  if (!addresses.empty()) return dialer_.start_at(addresses, proxy_.url().port);
  dialer_.refuse({.reason = Reason::kProxyUnreachable,
                  .detail = was_found ? "it has no address in the family of --egress-ip" : "its name has no address"});
}

void ProxyDialer::on_connected(Connection connection, const Event& failure) {
  connection_ = std::move(connection);
  if (!connection_) return finish(failure);
  if (const Reason reason = flow_.may_dial(); reason != Reason::kAllowed) return fail({.reason = reason});
  if (leg_ == Flow::Leg::kBare) return finish();
  if (proxy_.url().tls) connection_.start_tls(proxy_.tls_client());
  request_.emplace(leg_ == Flow::Leg::kToProxy ? "" : proxy_.url().connect_request(flow_.authority()));
  deadline_.after(bound::kTunnelWait);
  watch_.emplace(flow_.loop(), connection_.get(), EPOLLIN | EPOLLOUT | EPOLLET,
                 [this](uint32_t) { flow_.attempt([this] { advance(); }); });
}

void ProxyDialer::advance() {
  if (!request_->advance(connection_)) return;
  if (!request_->failure().empty()) return fail({.reason = Reason::kProxyUnreachable, .detail = request_->failure()});
  const int status = request_->status();
  if (status >= 300) {
    return fail(proxy_.url().refusal(status, request_->field("proxy-authenticate"), flow_.destination().port));
  }
  finish();
}

void ProxyDialer::fail(const Event& failure) {
  watch_.reset();
  connection_ = {};
  flow_.record(failure);
  finish(failure);
}

// The last thing done, since the owner may then destroy this.
void ProxyDialer::finish(const Event& failure) {
  watch_.reset();
  deadline_.cancel();
  std::exchange(done_, nullptr)(std::move(connection_), Event(failure));
}

}  // namespace ng
