// A flow gets in by the name that it shows, or by its address alone: under an address rule, or a pin whose rule has
// verify = "address". A host is restricted if it has `requests`, a lock, `max_upload` or a secret. Once the sandbox
// holds a pin of one, TLS and HTTP to that address and port get in by name only, whatever else opens the port.

#include "policies/admission.h"

#include <algorithm>

namespace ng {
namespace {

using Action = Admission::Action;
using Kind = FirstBytes::Kind;

// What the pins of an address, together, ask of flows to one port.
struct Demands {
  bool opens = false;        // some name is allowed there
  bool takes_tls = false;    // some name may be shown in a ClientHello
  bool takes_http = false;   // or in a request
  bool reads_name = false;   // the name that a flow shows can make a difference
  bool needs_name = false;   // TLS and HTTP must show one
  bool needs_proxy = false;  // and what the proxy cannot read must not pass for either
  SmallVector<const Rule*> capped;
};

Verdict judge_pin(const Matcher& matcher, const Pin& pin, const Destination& to) {
  return matcher.judge(pin.name, to.port, to.address, to.address_class, pin.aliases);
}

void add_caps(const Verdict& verdict, SmallVector<const Rule*>& capped) {
  for (const Match& match : verdict.matches) {
    if (match.rule->max_upload && std::ranges::count(capped, match.rule) == 0) capped.push_back(match.rule);
  }
}

// Lapsed pins count: the sandbox still knows the address.
Demands demands_of(const Matcher& matcher, std::span<const Pin> pins, const Destination& to) {
  Demands demands;
  for (const Pin& pin : pins) {
    const Verdict verdict = judge_pin(matcher, pin, to);
    if (!verdict.binds()) continue;
    demands.opens |= verdict.allowed();
    add_caps(verdict, demands.capped);
    if (to.port.protocol == Protocol::kUdp) continue;  // a datagram shows no name
    const auto secrets = matcher.secrets_for(pin.name, to.port);
    demands.takes_tls |= verdict.verify != Verify::kHost;
    demands.takes_http |= verdict.verify == Verify::kHost || verdict.verify == Verify::kEither;
    demands.reads_name |= verdict.verify != Verify::kAddress || !secrets.empty();
    // A secret with foreign_credentials forbids nothing, so there is nothing to get round.
    demands.needs_proxy |= verdict.limits_requests() || !std::ranges::all_of(secrets, &Secret::foreign_credentials);
    // verify = "address", written out, asks for no name: then every nameless flow is counted instead.
    demands.needs_name |= std::ranges::any_of(verdict.matches, [](const Match& match) {
      return match.rule->max_upload && match.rule->verify != Verify::kAddress;
    });
  }
  demands.needs_name |= demands.needs_proxy;
  demands.reads_name |= demands.needs_name || !demands.capped.empty();
  return demands;
}

// The flow belongs to every rule that would admit it, and counts against the budget of every host that it could be for.
Admission by_address(const Matcher& matcher, std::span<const Pin> pins, const Destination& to, const Demands& demands,
                     Time since) {
  Admission admission{.verdict = matcher.judge(to.address, to.port, to.address_class)};
  const bool by_rule = admission.verdict.allowed();
  const Pin* latest = nullptr;
  for (const Pin& pin : pins) {
    Verdict verdict = judge_pin(matcher, pin, to);
    if (!verdict.allowed() || verdict.verify != Verify::kAddress) continue;
    if (pin.expiry > since) admission.pins.push_back(pin);
    if (by_rule || (latest && latest->expiry >= pin.expiry)) continue;
    latest = &pin;
    admission.name = pin.name;
    admission.verdict = std::move(verdict);
    if (pin.expiry <= since) admission.verdict.reason = Reason::kPinLapsed;
  }
  if (admission.verdict.allowed()) {
    admission.action = Action::kSplice;
    admission.capped = demands.capped;
    add_caps(admission.verdict, admission.capped);
  } else if (!latest && !pins.empty() && !demands.reads_name) {
    // The name that the address was given for tells the user more than the address does.
    admission.name = pins.front().name;
    admission.verdict = judge_pin(matcher, pins.front(), to);
  }
  if (admission.verdict.reason == Reason::kNotAllowed) admission.verdict.reason = Reason::kNotPinned;
  return admission;
}

Admission by_name(const Matcher& matcher, std::span<const Pin> pins, const Destination& to, const FirstBytes& first,
                  Time since) {
  const bool tls = first.kind == Kind::kTls;
  const auto pin = std::ranges::find(pins, first.name, &Pin::name);
  Admission admission{.verdict = judge_pin(matcher, pin == pins.end() ? Pin{first.name} : *pin, to),
                      .layer = tls ? Layer::kTls : Layer::kHttp,
                      .name = first.name};
  Verdict& verdict = admission.verdict;
  if (!verdict.allowed()) return admission;
  if (verdict.verify == (tls ? Verify::kHost : Verify::kSni)) {
    verdict.reason = tls ? Reason::kBadRequest : Reason::kNotTls;
  } else if (pin == pins.end()) {
    verdict.reason = Reason::kWrongAddress;
  } else if (pin->expiry <= since) {
    verdict.reason = Reason::kPinLapsed;
  } else {
    const bool inspected = !tls || verdict.limits_requests() || !matcher.secrets_for(first.name, to.port).empty();
    admission.for_hash = first.linked && !inspected;
    admission.action = inspected || first.linked ? Action::kInspect : Action::kSplice;
    admission.pins = {*pin};
    add_caps(verdict, admission.capped);
  }
  return admission;
}

Admission refusal(Layer layer, Reason reason) { return {.verdict = {reason}, .layer = layer}; }

// QUIC is TLS that the proxy cannot read, to the server that listens on the same TCP port.
Admission datagram(const Matcher& matcher, std::span<const Pin> pins, const Destination& to, Admission admission) {
  if (!admission.verdict.allowed()) return admission;
  const Demands twin = demands_of(matcher, pins, {to.address, to.address_class, {to.port.number, Protocol::kTcp}});
  if (twin.needs_proxy) return refusal(Layer::kTls, Reason::kNoSni);
  admission.capped.insert(admission.capped.end(), twin.capped.begin(), twin.capped.end());
  return admission;
}

bool is_restricted(const Matcher& matcher, const Name& name, Port port) {
  const Verdict verdict = matcher.judge(name, port);
  if (!verdict.allowed()) return verdict.reason == Reason::kDenied;
  return verdict.limits_requests() || verdict.has(&Rule::max_upload) || matcher.refuses_foreign_credentials(name, port);
}

}  // namespace

Admission admit(const Matcher& matcher, std::span<const Pin> pins, const Destination& destination,
                const FirstBytes& first, Time since) {
  Demands demands = demands_of(matcher, pins, destination);
  // Where no first bytes could get in, none are waited for.
  demands.reads_name &=
      demands.opens || matcher.judge(destination.address, destination.port, destination.address_class).allowed();
  Admission nameless = by_address(matcher, pins, destination, demands, since);
  if (first.kind == Kind::kQuic) return datagram(matcher, pins, destination, std::move(nameless));
  if (destination.port.protocol == Protocol::kUdp || (!demands.reads_name && first.name.empty())) return nameless;
  const bool lapsed = nameless.verdict.reason == Reason::kPinLapsed;
  const bool open = nameless.verdict.allowed() || lapsed;

  if (!first.name.empty()) {
    Admission named = by_name(matcher, pins, destination, first, since);
    const Reason reason = named.verdict.reason;
    if (!demands.reads_name) {
      named.layer = Layer::kPacket;
      return reason == Reason::kAllowed ? named : nameless;
    }
    // A secret is added only by name, so its host's lapsed pin is worth a lookup even where the address would do.
    const bool renew =
        reason == Reason::kPinLapsed && (lapsed || !matcher.secrets_for(first.name, destination.port).empty());
    const bool binds = !open || demands.needs_name || reason == Reason::kAllowed || reason == Reason::kDenied || renew;
    return binds ? named : nameless;
  }

  const Layer layer = demands.takes_tls ? Layer::kTls : Layer::kHttp;
  const bool unfinished = first.kind == Kind::kNone || (first.kind == Kind::kTls && !first.complete);
  if (unfinished || (first.kind == Kind::kMethod && open && demands.needs_name)) {
    nameless.action = Action::kWait;
    if (!open) nameless.layer = layer;
    return nameless;
  }
  if (first.kind == Kind::kTls) {
    if (open && !demands.needs_name) return nameless;
    return refusal(layer, demands.takes_tls ? first.flaw : Reason::kBadRequest);
  }
  const bool http = first.kind == Kind::kHttp || first.kind == Kind::kMethod;
  if (open ? http && (demands.needs_name || (lapsed && demands.takes_http)) : demands.takes_http) {
    return {.action = Action::kInspect, .layer = Layer::kHttp};
  }
  if (!open) return refusal(layer, first.flaw == Reason::kBadClientHello ? first.flaw : Reason::kNotTls);
  if (first.kind == Kind::kAmbiguous && demands.needs_proxy) return refusal(layer, first.flaw);
  return nameless;
}

Admission through_proxy(Admission admission, const Matcher& matcher, Port port, const FirstBytes& first,
                        std::optional<bool> inspects) {
  if (!admission.verdict.allowed()) return admission;
  if (port.protocol == Protocol::kUdp) return {.verdict = {Reason::kNoRoute}, .name = admission.name};
  const bool tls = first.kind == Kind::kTls;
  // Whether a tunnel is asked for turns on the first bytes.
  if (first.kind == Kind::kNone || (tls && !first.complete)) admission.action = Action::kWait;
  if (admission.action != Action::kSplice) return admission;

  const bool is_own = !first.name.empty() && first.name == admission.name;
  const Layer layer = first.kind == Kind::kHttp ? Layer::kHttp : Layer::kTls;
  Admission misdirected{.verdict = {Reason::kWrongAddress}, .layer = layer, .name = first.name};
  // The gate cannot see which names share a server, so any may be a restricted host's.
  if (!first.name.empty() && !is_own && is_restricted(matcher, first.name, port)) return misdirected;
  if (first.name.empty() && matcher.restricts(port)) {
    if (first.kind == Kind::kAmbiguous && first.flaw == Reason::kBadRequest) return refusal(Layer::kHttp, first.flaw);
    if (first.kind == Kind::kMethod) admission.action = Action::kWait;
    if (first.kind == Kind::kHttp) admission.action = Action::kInspect;
  }

  // A proxy that inspects TLS may go by the Host inside, and so the gate must read that first.
  const auto asks_no_name = [](const Match& match) { return match.rule->verify == Verify::kAddress; };
  if (inspects == false || !(tls || first.like_tls) || std::ranges::all_of(admission.verdict.matches, asks_no_name))
    return admission;
  admission.needs_probe = !inspects && (!first.name.empty() || (first.flaw == Reason::kNoSni && first.shown.empty()));
  if (admission.needs_probe) return admission;
  if (!is_own) return first.name.empty() ? refusal(layer, first.flaw) : misdirected;
  admission.action = Action::kInspect;
  admission.layer = layer;
  return admission;
}

bool is_forbidden_name(const Name& name) {
  const std::string& text = name.text();
  const std::string_view first = std::string_view(text).substr(0, text.find('.'));
  const std::string_view last = std::string_view(text).substr(text.rfind('.') + 1);
  const bool is_internal = first == text || text.ends_with(".internal") || text == "metadata.goog";
  return is_localhost(name) || (is_internal && (first == "metadata" || first == "instance-data")) ||
         last.find_first_not_of("0123456789") == std::string::npos ||
         (last.starts_with("0x") && last.find_first_not_of("0123456789abcdef", 2) == std::string::npos);
}

bool may_ask(const Matcher& matcher, const Name& name, std::optional<Port> port) {
  if (is_forbidden_name(name) || (port && port->protocol == Protocol::kUdp)) return false;
  const Verdict verdict = port ? matcher.judge(name, *port) : matcher.judge(name);
  SmallVector<const Rule*> capped;
  if (verdict.reason == Reason::kWrongPort) add_caps(verdict, capped);
  // An answer opens a port with no conditions, which would be a way round those of the host's other ports.
  const bool is_free = verdict.reason == Reason::kWrongPort && capped.empty() && !verdict.limits_requests() &&
                       !(port && matcher.refuses_foreign_credentials(name, *port));
  return (verdict.reason == Reason::kNotAllowed || is_free) &&
         matcher.quieting({.reason = verdict.reason, .name = name.text(), .port = port}).empty();
}

}  // namespace ng
