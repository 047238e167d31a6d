#include "relay/tracked_flow.h"

#include <netinet/tcp.h>

#include <cstring>

#include "common/socket.h"

namespace ng {
namespace {

// With errno set if it is empty.
Fd connect_from(const Address* source, const Endpoint& destination, Protocol protocol, bool speaks_first = false) {
  const bool tcp = protocol == Protocol::kTcp;
  Fd origin(socket(domain_of(destination.address.family()),
                   (tcp ? SOCK_STREAM : SOCK_DGRAM) | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!origin) return {};
  if (tcp) {
    set_option(origin.get(), IPPROTO_TCP, TCP_NODELAY, 1);
    set_option(origin.get(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, bound::kUnsentFlowBytes);
  }
  // The handshake's last packet then travels with the first bytes.
  if (speaks_first) set_option(origin.get(), IPPROTO_TCP, TCP_DEFER_ACCEPT, 1);
  if (source) {
    set_option(origin.get(), IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
    SocketAddress from(Endpoint{*source});
    if (bind(origin.get(), from.get(), from.size) != 0) return {};
  }
  SocketAddress to(destination);
  if (connect(origin.get(), to.get(), to.size) != 0 && errno != EINPROGRESS) return {};
  return origin;
}

// A server may listen on either loopback address, and the kernel says at once if it does not.
Fd connect_to_loopback(uint16_t port) {
  Fd origin = connect_from(nullptr, {*Address::parse("127.0.0.1"), port}, Protocol::kTcp);
  char byte = 0;
  if (origin && (recv(origin.get(), &byte, 1, MSG_PEEK) >= 0 || would_block())) return origin;
  return connect_from(nullptr, {*Address::parse("::1"), port}, Protocol::kTcp);
}

}  // namespace

TrackedFlow::TrackedFlow(Shared& shared, const Endpoint& destination, Protocol protocol)
    : shared_(shared),
      destination_(destination),
      protocol_(protocol),
      began_(shared.loop.now()),
      traffic_since_(began_),
      self_(std::make_shared<TrackedFlow*>(this)) {}

TrackedFlow::~TrackedFlow() {
  ended_ = true;
  carrier.reset();
  record_traffic();
}

Admission TrackedFlow::ask(const FirstBytes& first) const {
  return shared_.gatekeeper.admit(destination_.address, port(), first, admission_.pins, began_);
}

void TrackedFlow::decide(const FirstBytes& first, Decided done, bool may_look_up) {
  Admission admission = ask(first);
  const Admission::Action action = admission.action;
  const Reason reason = admission.verdict.reason;
  if (reason == Reason::kPinLapsed && may_look_up) {
    // The client has cached for too long. See whether a fresh answer renews the pin.
    const auto again = [weak = std::weak_ptr(self_), first, done] {
      const auto self = weak.lock();
      if (self && !(*self)->ended_) (*self)->attempt([&] { (*self)->decide(first, done, false); });
    };
    if (shared_.gatekeeper.look_up(admission.name, destination_.address.family(), again)) return;
  }
  // What was admitted only so that the server might speak first, and never did, gets no record of its own.
  if (!first_.complete && traffic_.sent + traffic_.received == 0) admission_.verdict = {};
  if (action == Admission::Action::kRefuse) {
    return hold({.layer = admission.layer,
                 .reason = reason,
                 .name = admission.name.empty() ? first.shown : admission.name.text(),
                 .address = destination_.address,
                 .port = port(),
                 .rule = admission.verdict.rule_text(),
                 .client = client},
                [done, action, reason] { done(action, reason); });
  } else {
    first_ = first;
    inspected_ |= action == Admission::Action::kInspect;
    adopt(std::move(admission));
  }
  done(action, reason);
}

void TrackedFlow::admit(const Name& host, std::function<void(Reason)> done) {
  if (ended_) return;
  if (verdict().allowed() && host == first_.name) return done(Reason::kAllowed);
  decide({FirstBytes::Kind::kHttp, true, host}, [done = std::move(done)](auto, Reason reason) { done(reason); });
}

void TrackedFlow::adopt(Admission admission) {
  if (!admission.verdict.allowed() || admission.name != name()) record_traffic();
  admission_ = std::move(admission);
  caps_.clear();
  for (const Rule* rule : admission_.capped) caps_[&shared_.gatekeeper.uploaded(*rule)] = *rule->max_upload;
}

// The old matcher is about to go, so every path leaves the flow with no pointer into it.
void TrackedFlow::revise() {
  if (verdict().reason == Reason::kDoor) return;
  Admission next{.layer = admission_.layer};
  if (verdict().allowed() && !ended_) {
    next = ask(first_);
    const bool inspects = next.action == Admission::Action::kInspect;
    // The proxy can go on reading what it no longer has to. But it stands in for a TLS server only by name.
    const bool fits = inspected_ ? first_.kind != FirstBytes::Kind::kTls || next.name == first_.name : !inspects;
    const bool may_show_name = next.action == Admission::Action::kWait && traffic_.sent + traffic_.received == 0;
    if (!fits || !(next.verdict.allowed() || may_show_name)) {
      record({.reason = Reason::kRevoked});
      next = {};
      end();
    }
  }
  adopt(std::move(next));
  if (carrier && !ended_) carrier->revise();
}

Fd TrackedFlow::dial() {
  const Host& host = shared_.gatekeeper.host();
  const bool door = verdict().reason == Reason::kDoor;
  if (ended_ || !(door || verdict().allowed())) return {};
  // The host may have gained this address, or lost its way there, since the flow was admitted.
  const Reason reason = door                                 ? Reason::kAllowed
                        : host.reaches(destination_.address) ? ask(first_).verdict.reason
                                                             : Reason::kNoRoute;
  if (reason != Reason::kAllowed) {
    record({.reason = reason});
    return {};
  }
  if (dialled_) return std::move(dialled_);
  Fd origin = door ? connect_to_loopback(destination_.port)
                   : connect_from(host.egress_for(destination_.address.family()), destination_, protocol_,
                                  admission_.layer != Layer::kPacket);
  if (origin) {
    traffic_.source = local_endpoint(origin.get());
  } else {
    record({.reason = Reason::kDialFailed, .detail = std::strerror(errno)});
  }
  return origin;
}

bool TrackedFlow::may_send(size_t bytes) {
  if (ended_) return false;
  for (const auto& [used, limit] : caps_) {
    if (*used <= limit && bytes <= limit - *used) continue;
    record({.reason = Reason::kUploadLimit});
    return false;
  }
  for (const auto& [used, limit] : caps_) *used += bytes;
  traffic_.sent += bytes;
  return true;
}

void TrackedFlow::hold(const Event& block, const std::function<void()>& refuse) {
  const auto later = [weak = std::weak_ptr(self_), refuse] {
    const auto self = weak.lock();
    if (self && !(*self)->ended_) (*self)->attempt(refuse);
  };
  shared_.gatekeeper.record_then(block, later);
}

void TrackedFlow::record_then(Event block, const std::function<void()>& refuse) {
  hold(filled_in(std::move(block)), refuse);
}

void TrackedFlow::record(Event event) { shared_.gatekeeper.record(filled_in(std::move(event))); }

Event TrackedFlow::filled_in(Event event) const {
  if (event.layer == Layer::kPacket) event.layer = admission_.layer;
  if (event.name.empty()) event.name = name().text();
  if (event.rule.empty()) event.rule = verdict().rule_text();
  event.address = destination_.address;
  event.port = port();
  if (is_block(event.reason)) event.client = client;
  return event;
}

void TrackedFlow::record_traffic() {
  if (!verdict().allowed() && verdict().reason != Reason::kDoor) return;
  traffic_.milliseconds = std::chrono::duration_cast<milliseconds>(loop().now() - traffic_since_).count();
  record({.reason = verdict().reason, .traffic = traffic_});
  traffic_ = {.source = traffic_.source};
  traffic_since_ = loop().now();
}

void TrackedFlow::end() {
  if (!std::exchange(ended_, true)) shared_.on_end(*this);
}

}  // namespace ng
