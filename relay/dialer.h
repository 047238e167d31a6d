#pragma once

#include <list>

#include "relay/tracked_flow.h"

namespace ng {

// Connects a flow. The sandbox's handshake with the gate always succeeds, so its client never gets to try the other
// addresses of the name: this does it instead, as RFC 8305 describes.
class Dialer final : public Dial {
 public:
  // With a `share`, the flow has another origin already, and stays at that one's address.
  Dialer(TrackedFlow& flow, Flow::Dialled done, TrackedFlow::Share share, Reason failure = Reason::kDialFailed);

  // Call one of the three. `socket`, if there is one, is connected to the address already.
  void start(const Address& address, Fd socket, TrackedFlow::Share share = nullptr);
  void start_at(const std::vector<Address>& addresses, uint16_t port);  // a door or a proxy, which no policy judges
  void refuse(Event failure);

 private:
  struct Attempt {
    Attempt(const Address& to, Fd connecting, TrackedFlow::Share its_share)
        : address(to), socket(std::move(connecting)), share(std::move(its_share)) {}

    Address address;
    Fd socket;
    TrackedFlow::Share share;  // none for the socket that every flow has
    std::optional<Watch> watch;
  };

  void on_ready(std::list<Attempt>::iterator attempt, uint32_t events);
  void note_failure(int error);
  void try_next();
  void finish(Fd socket);

  TrackedFlow& flow_;
  Flow::Dialled done_;
  TrackedFlow::Share share_;
  std::optional<std::vector<Address>> untried_;  // the next one last; found only once the first is slow
  uint16_t fixed_port_ = 0;                      // by start_at()
  std::list<Attempt> attempts_;
  Event failure_;
  Timer next_;
  Timer deadline_;
};

// A socket that is connecting. With errno set if it is empty.
Fd connect_from(const Address* source, const Endpoint& destination, Protocol protocol, bool speaks_first = false);

// The order in which to try addresses after one of the family `first`: the families take turns (RFC 8305, section 4).
std::vector<Address> interleaved(std::vector<Address> addresses, Family first);

}  // namespace ng
