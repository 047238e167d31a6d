#include "gate/upstream_proxy.h"

#include "proxy/tls/probe.h"

namespace ng {

KnownProxy::KnownProxy(Loop& loop, Upstream& upstream, const HostNames& names, OriginTrust& trust, WebProxy url)
    : loop_(loop),
      names_(names),
      trust_(trust),
      url_(std::move(url)),
      lookups_(
          loop, upstream, names, [](const Name&) { return true; }, nullptr,
          [this](const Question&, const Answer& answer, const auto&) { on_answer(answer); }) {
  own_roots_.set_roots(url_.roots);
  if (url_.address) addresses_ = {*url_.address};
  if (is_localhost(url_.name)) addresses_ = {*Address::parse("127.0.0.1"), *Address::parse("::1")};
  if (!addresses_.empty()) expiry_ = Time::max();
  refresh();
}

void KnownProxy::find(std::weak_ptr<std::function<void()>> done) {
  refresh();
  if (addresses_.empty() && unanswered_ > 0) return waiters_.push_back(std::move(done));
  (*done.lock())();
}

void KnownProxy::refresh() {
  if (unanswered_ > 0 || loop_.now() < expiry_) return;
  untried_ = names_.expansions(url_.name);
  const bool is_short = is_one_label(url_.name) && !names_.find({url_.name});
  untried_.insert(is_short ? untried_.end() : untried_.begin(), url_.name);
  ask_next();
}

void KnownProxy::ask_next() {
  found_ = {};
  for (const Family family : kFamilies) unanswered_ += lookups_.start({untried_.front(), family}, nullptr) ? 1 : 0;
  untried_.erase(untried_.begin());
}

// Only a name that does not exist leads on along the search list, or a lost reply could pick another proxy.
void KnownProxy::on_answer(const Answer& answer) {
  const bool is_preferred = !answer.addresses.empty() && answer.addresses.front().family() == Family::kV4;
  found_.addresses.insert(is_preferred ? found_.addresses.begin() : found_.addresses.end(), answer.addresses.begin(),
                          answer.addresses.end());
  if (!answer.addresses.empty()) found_.ttl = std::min(found_.ttl, answer.ttl);
  found_.failure += answer.failure;
  if (--unanswered_ > 0) return;
  if (found_.addresses.empty() && found_.failure.empty() && !untried_.empty()) return ask_next();
  expiry_ = loop_.now() + std::clamp<seconds>(found_.addresses.empty() ? 0s : found_.ttl, 1s, bound::kProxyMemory);
  if (!found_.addresses.empty()) addresses_ = std::move(found_.addresses);
  for (const auto& waiter : std::exchange(waiters_, {})) {
    if (const auto done = waiter.lock()) (*done)();
  }
}

// With no certificate to go by, the flow that asked counts as inspected, and the next one asks again.
std::unique_ptr<Dial> KnownProxy::probe(Flow& flow, const Name& shown, bool further, std::function<void(Reason)> done) {
  using enum CertificateProbe::Finding;
  const Tunnel tunnel{flow.name(), flow.destination().address, {flow.destination().port}, shown};
  auto on_found = [this, tunnel, done = std::move(done)](CertificateProbe::Finding finding, Reason failure) {
    if (finding != kNoConnection)
      note(tunnel, finding != kFromOthers, finding == kNoCertificate ? Duration(1ms) : bound::kProxyMemory);
    done(failure);
  };
  return std::make_unique<CertificateProbe>(flow, own_roots_, shown, further, std::move(on_found));
}

std::optional<bool> KnownProxy::inspects(const Tunnel& tunnel) const {
  if (!may_inspect()) return false;
  const auto found = inspected_.find(tunnel);
  if (found == inspected_.end() || found->second.second <= loop_.now()) return std::nullopt;
  return found->second.first;
}

void KnownProxy::note(const Tunnel& tunnel, bool inspects, Duration lasting) {
  if (inspected_.size() >= bound::kProbedTunnels) inspected_.clear();
  inspected_[tunnel] = {inspects, loop_.now() + lasting};
}

bool KnownProxy::is_at(const Name& name, const Address& address, Port port) const {
  return url_.is_at(name, address, port) || (port == Port{url_.port} && std::ranges::count(addresses_, address) > 0);
}

}  // namespace ng
