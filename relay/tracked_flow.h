#pragma once

#include <map>

#include "common/error.h"
#include "relay/flow.h"
#include "relay/gatekeeper.h"

namespace ng {

// A flow as the relay keeps it, TCP or UDP: what it was admitted for, what it has moved, and who carries it.
class TrackedFlow final : public Flow {
 public:
  // What the flows of one gate share.
  struct Shared {
    Loop& loop;
    Gatekeeper& gatekeeper;
    std::function<void(TrackedFlow&)> on_end;  // must destroy the flow, but not before the end of the turn
  };

  TrackedFlow(Shared& shared, const Endpoint& destination, Protocol protocol);
  ~TrackedFlow() override;

  Loop& loop() override { return shared_.loop; }
  const Endpoint& destination() const override { return destination_; }
  const Name& name() const override { return admission_.name; }
  const Verdict& verdict() const override { return admission_.verdict; }
  const Matcher& matcher() const override { return shared_.gatekeeper.matcher(); }
  void admit(const Name& host, std::function<void(Reason)> done) override;
  Fd dial() override;
  bool may_send(size_t bytes) override;
  void count_received(size_t bytes) override { traffic_.received += bytes; }
  void record(Event event) override;
  void record_then(Event block, const std::function<void()>& refuse) override;
  void end() override;

  Port port() const { return {destination_.port, protocol_}; }
  bool ended() const { return ended_; }
  const Event::Traffic& traffic() const { return traffic_; }

  // Asks what is to become of a flow that begins so. A refusal is recorded; anything else is the flow's from then on.
  // `done` runs before this returns or, after a fresh lookup, in a later turn; never once the flow has ended.
  using Decided = std::function<void(Admission::Action, Reason)>;
  void decide(const FirstBytes& first, Decided done, bool may_look_up = true);
  // Asks again, since the rules or the pins have changed, and ends the flow if it may not go on as it is being carried.
  void revise();
  // For a door, which the operator opened and no policy judges.
  void take_as_door() { admission_.verdict.reason = Reason::kDoor; }
  // Takes back an unused socket, for the next dial().
  void keep_dialled(Fd origin) { dialled_ = std::move(origin); }
  // For a step that takes something the machine can run out of. That ends this flow, and not the worker.
  void attempt(const auto& step) {
    try {
      step();
    } catch (const Error& error) {
      record({.reason = Reason::kConnectionLimit, .detail = error.what()});
      end();
    }
  }

  std::unique_ptr<Carrier> carrier;
  std::optional<Port> client;

 private:
  Admission ask(const FirstBytes& first) const;
  void adopt(Admission admission);
  void record_traffic();
  Event filled_in(Event event) const;
  void hold(const Event& block, const std::function<void()>& refuse);

  Shared& shared_;
  Endpoint destination_;
  Protocol protocol_;
  Time began_;
  FirstBytes first_;  // as last admitted
  Admission admission_;
  bool inspected_ = false;
  std::map<uint64_t*, uint64_t> caps_;  // the gatekeeper's counters, and their limits
  Fd dialled_;
  Event::Traffic traffic_;
  Time traffic_since_;
  std::shared_ptr<TrackedFlow*> self_;  // for answers that come after a lookup
  bool ended_ = false;
};

}  // namespace ng
