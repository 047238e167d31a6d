#pragma once

#include <sys/socket.h>

#include <array>
#include <vector>

#include "common/error.h"
#include "relay/flow.h"

namespace ng {

// A flow whose origin is the other end of a socket pair, and which admits every name that its policy allows.
class FakeFlow : public Flow {
 public:
  FakeFlow(Loop& loop, const Matcher& matcher, uint16_t port)
      : loop_(loop), matcher_(matcher), destination_{{}, port} {}

  Loop& loop() override { return loop_; }
  const Endpoint& destination() const override { return destination_; }
  const Name& name() const override { return name_; }
  const Verdict& verdict() const override { return verdict_; }
  const Matcher& matcher() const override { return matcher_; }

  void admit(const Name& name, std::function<void(Reason)> done) override {
    const Verdict verdict = matcher_.judge(name, {destination_.port});
    if (verdict.allowed()) {
      name_ = name;
      verdict_ = verdict;
    } else {
      record({.layer = Layer::kHttp, .reason = verdict.reason, .name = name.text()});
    }
    if (!admits_later) return done(verdict.reason);
    finish_admitting = [done, reason = verdict.reason] { done(reason); };
  }

  std::unique_ptr<Dial> dial(Dialled done, bool, Leg) override {
    struct Soon : Dial {
      Soon(Loop& loop, std::function<void()> callback) : timer(loop, std::move(callback)) { timer.at_end_of_turn(); }
      Timer timer;
    };
    ++dials;
    return std::make_unique<Soon>(loop_, [this, done] { done(connect(origin), {}); });
  }
  bool may_send(size_t bytes) override { return (sent += bytes) <= max_upload; }
  void count_received(size_t bytes) override { received += bytes; }
  void record(Event event) override { events.push_back(std::move(event)); }
  void linger(Duration) override {}
  void end() override { ended_ = true; }
  bool ended() const override { return ended_; }

  static Fd connect(Fd& far_end) {
    std::array<int, 2> ends{};
    must(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends.data()), "make a socket pair");
    far_end.reset(ends[0]);
    return Fd(ends[1]);
  }

  bool admits_later = false;
  std::function<void()> finish_admitting;
  size_t max_upload = SIZE_MAX;

  Fd origin;
  int dials = 0;
  size_t sent = 0;
  size_t received = 0;
  std::vector<Event> events;

 private:
  Loop& loop_;
  const Matcher& matcher_;
  Endpoint destination_;
  Name name_;
  Verdict verdict_;
  bool ended_ = false;
};

}  // namespace ng
