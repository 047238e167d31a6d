#include "gate/upstream_proxy.h"

namespace ng {

KnownProxy::KnownProxy(Loop& loop, Upstream& upstream, const HostNames& names, OriginTrust& trust, WebProxy url,
                       bool may_inspect)
    : loop_(loop),
      names_(names),
      trust_(trust),
      url_(std::move(url)),
      may_inspect_(may_inspect),
      lookups_(
          loop, upstream, names, [](const Name&) { return true; }, nullptr,
          [this](const Question&, const Answer& answer, const auto&) { on_answer(answer); }) {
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

void KnownProxy::note_inspection(bool inspects) {
  inspects_ = inspects;
  probe_at_ = loop_.now() + bound::kProxyMemory;
}

bool KnownProxy::is_at(const Name& name, const Address& address, Port port) const {
  return url_.is_at(name, address, port) || (port == Port{url_.port} && std::ranges::count(addresses_, address) > 0);
}

}  // namespace ng
