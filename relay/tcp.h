#pragma once

#include "relay/splice.h"
#include "relay/tracked_flow.h"

namespace ng {

// Carries a TCP flow from its first moment to its last. It reads the client's first bytes, asks what is to become of
// the flow each time there are more, and does that: holds them, passes them to a splice, or hands over to the proxy.
class TcpCarrier final : public Carrier {
 public:
  TcpCarrier(TrackedFlow& flow, Pipes& pipes, Inspector& proxy, Fd client);

  void start();
  // For a door: no questions. `origin` is dialled if it is empty.
  void join(Fd origin = {});

  Sockets sockets() const override;
  bool sending() const override;
  void resume() override;
  void revise() override;

 private:
  void advance();
  bool read();
  void decide();
  void wait();
  void connect(Fd origin = {});
  void splice();
  void inspect();
  void refuse(Reason reason);
  void time_out();
  void hang_up();
  Connection stop_splicing();

  TrackedFlow& flow_;
  Pipes& pipes_;
  Inspector& proxy_;
  SpliceEnd client_;  // until the proxy takes it
  std::optional<Splice> splice_;
  std::string route_;  // that it was dialled for
  std::unique_ptr<Carrier> session_;

  std::string bytes_;  // all that has been read, until `first_` is complete
  size_t passed_ = 0;  // how many of those the splice has
  FirstBytes first_;
  bool deciding_ = false;
  bool has_waited_ = false;  // for the client to speak first
  Timer deadline_;           // for the rest of the first bytes
  Timer spare_;              // for any
  Timer retry_;
};

}  // namespace ng
