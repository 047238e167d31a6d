#include "daemon/steered.h"

#include <algorithm>

#include "common/text.h"
#include "formats/syntax.h"

namespace ng {
namespace {

void add_activity(api::Sandbox& status, Receipt receipt) {
  for (LivePin& pin : receipt.pins) {
    for (std::string* text : {&pin.name, &pin.address}) *text = printable(*text);
  }
  for (LiveFlow& flow : receipt.flows) {
    for (std::string* text : {&flow.name, &flow.destination, &flow.protocol, &flow.source}) *text = printable(*text);
  }
  std::ranges::sort(receipt.pins, {}, [](const LivePin& pin) { return std::tie(pin.name, pin.address); });
  std::ranges::sort(receipt.flows, {}, [](const LiveFlow& flow) { return std::tie(flow.name, flow.source); });
  status.pins = std::move(receipt.pins);
  status.flows = std::move(receipt.flows);
}

}  // namespace

Steered::Steered(Loop& loop, std::string id, Terms terms)
    : id_(std::move(id)), terms_(std::move(terms)), expiry_(loop, [this] { end_grants(); }) {
  watch_grants();
}

api::Sandbox Steered::status() const {
  api::Sandbox status{.id = id_, .policy_name = terms_.policy.path, .phase = terms_.policy.phase};
  for (const auto& [target, expiry] : terms_.grants) {
    const seconds left = std::chrono::ceil<seconds>(std::max<Duration>(expiry - Clock::now(), 0s));
    status.grants.push_back({target, static_cast<uint64_t>(left.count())});
  }
  describe(status);
  return status;
}

void Steered::steer(const api::Call& call) {
  if (call.is("GET", api::kSandboxRoute)) {
    api::Sandbox shown = status();
    add_activity(shown, on_our_side([&] { return tell_worker(order::Inspect{id_}); }));
    return call.answer(200, api::to_json(shown));
  }
  if (call.is("PATCH", api::kSandboxRoute)) {
    change_to(terms_.updated(api::from_json<api::Update>(call.body)));
  } else if (call.is("POST", api::kGrantsRoute)) {
    const auto grant = api::from_json<api::Grant>(call.body);
    Terms next = terms_.granted(grant, Clock::now());
    // Logged first: there may be a record of a grant that failed, but never a grant without a record.
    if (const std::string shut = status().error; !shut.empty() && grant.seconds > 0) {
      throw api::Failure(409, "the gate is shut: " + shut);
    }
    on_our_side([&] { tell_worker(order::LogGrant{id_, parse_target(grant.target).text(), grant.seconds}); });
    change_to(std::move(next));
  } else {
    call.refuse();
  }
  call.answer(200, api::to_json(status()));
}

void Steered::change_to(Terms next) {
  on_our_side([&] {
    remember(next);
    try {
      tell_worker(order::Update{id_, next.rules()});
    } catch (const Error&) {
      remember(terms_);
      throw;
    }
  });
  terms_ = std::move(next);
  watch_grants();
}

// Nothing needs remembering: a stored grant says when it ends.
void Steered::end_grants() {
  terms_ = terms_.as_of(Clock::now());
  watch_grants();
  try {
    tell_worker(order::Update{id_, terms_.rules()});
  } catch (const Error& error) {
    fail_closed(error);
  }
}

void Steered::watch_grants() {
  const auto next = terms_.next_expiry();
  next ? expiry_.at(*next) : expiry_.cancel();
}

}  // namespace ng
