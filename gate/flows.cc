// The kernel has admitted a flow to a pinned address. It goes on only if the policy allows its name on that port, and
// this sandbox was given that address for that name.

#include <algorithm>

#include "gate/gate.h"

namespace ng {

Opening Gate::opening(const Address& address, Port port) const {
  Opening opening{.open = matcher_->judge(address, port, host_.classify(address)).allowed()};
  bool needs_name = false;
  for (const PinTable::Element& element : pin_table_.elements(address)) {
    const Access& access = pin_table_.port_lists()[element.list];
    opening.open |= access.open.contains(port);
    opening.tls |= access.tls.contains(port);
    opening.http |= access.http.contains(port);
    if (!access.tls.contains(port) && !access.http.contains(port)) continue;
    // Only the proxy can refuse a foreign credential, so no other rule may lead round it to a secret's host.
    if (std::ranges::all_of(matcher_->secrets_for(element.holder, port), &Secret::foreign_credentials)) continue;
    (access.open.contains(port) ? opening.guarded : needs_name) = true;
  }
  opening.open &= !needs_name;
  return opening;
}

Verdict Gate::judge(const Admission& admission, Layer layer, const Address& address, Port port) const {
  const AddressClass address_class = host_.classify(address);
  if (admission.name.empty()) return matcher_->judge(address, port, address_class);
  Verdict verdict = matcher_->judge(admission.name, port, address, address_class, admission.aliases);
  if (!verdict.allowed() || verdict.verify == Verify::kAddress) return verdict;
  if (layer == Layer::kPacket || (layer == Layer::kHttp && verdict.verify == Verify::kSni)) {
    verdict.reason = Reason::kNotTls;
  } else if (layer == Layer::kTls && verdict.verify == Verify::kHost) {
    verdict.reason = Reason::kBadRequest;
  }
  return verdict;
}

Admission Gate::by_ledger(const Name& name, Layer layer, const Address& address, Port port) const {
  const PinTable::Pin* pin = pin_table_.find(name, address);
  Admission admission{.name = name, .aliases = pin ? pin->aliases : std::vector<Name>()};
  admission.verdict = judge(admission, layer, address, port);
  if (!admission.verdict.allowed()) return admission;
  if (!pin) {
    admission.verdict.reason = Reason::kWrongAddress;
  } else if (pin->end() <= context_.loop.now()) {
    admission.verdict.reason = Reason::kPinLapsed;
  }
  return admission;
}

// With no name on the wire: under an address rule, or as the name whose pin opens this port and lasts longest.
Admission Gate::by_address(const Address& address, Port port) const {
  Admission admission{judge({}, Layer::kPacket, address, port)};
  if (admission.verdict.allowed()) return admission;
  const PinTable::Element* latest = nullptr;
  for (const PinTable::Element& element : pin_table_.elements(address)) {
    if (!pin_table_.port_lists()[element.list].open.contains(port)) continue;
    if (!latest || element.expiry > latest->expiry) latest = &element;
  }
  if (latest) return by_ledger(latest->holder, Layer::kPacket, address, port);
  if (admission.verdict.reason == Reason::kNotAllowed) admission.verdict.reason = Reason::kNotPinned;
  return admission;
}

void Gate::admit(const Name& name, Layer layer, const Address& address, Port port,
                 std::function<void(Admission)> done) {
  Admission admission = name.empty() ? by_address(address, port) : by_ledger(name, layer, address, port);
  if (admission.verdict.reason != Reason::kPinLapsed) return done(std::move(admission));

  // The client has cached for too long. Look the name up as if it had asked, and see whether that renews the pin.
  const Question question{admission.name, address.family()};
  const Time now = context_.loop.now();
  const bool started = !cache_.find(question, now) && query_filter_.take_query(now) &&
                       lookups_.start(question, [=, this](const Reply&, uint32_t) {
                         done(by_ledger(question.name, layer, address, port));
                       });
  if (!started) done(std::move(admission));
}

uint64_t& Gate::uploaded(const std::string& rule) {
  uint64_t* const lasting = pin_file_ ? pin_file_->uploaded(rule) : nullptr;
  return lasting ? *lasting : uploaded_[rule];
}

// The kernel has refused a packet by itself. All that is left is to say why.
void Gate::on_rejected(const RejectedPacket& packet) {
  const Address& address = packet.destination;
  Event event{.reason = Reason::kNotPinned, .address = address, .port = packet.port};
  if (!packet.port) {
    event.detail = "only TCP and UDP pass, so ping does not work";
    return record(event);
  }
  Admission asked;
  if (const auto& elements = pin_table_.elements(address); !elements.empty()) asked.name = elements.front().holder;
  const Verdict verdict = judge(asked, Layer::kTls, address, *packet.port);
  if (verdict.reason == Reason::kWrongPort || verdict.reason == Reason::kDenied ||
      verdict.reason == Reason::kForbiddenAddress) {
    event.reason = verdict.reason;
    event.name = asked.name.text();
    event.rule = verdict.rule_text();
  }
  record(event);
}

}  // namespace ng
