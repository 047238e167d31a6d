#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "common/address.h"
#include "common/loop.h"
#include "common/ports.h"

namespace ng {

struct RejectedPacket {
  Address destination;
  std::optional<Port> port;  // none if it is neither TCP nor UDP
  uint16_t source_port = 0;
};

// From the start of an IP packet. None if it is malformed, or no attempt to reach anyone (an ICMP error, say).
std::optional<RejectedPacket> read_rejected(std::string_view packet);

// Hears, by NFLOG, of the packets that the ruleset refuses.
class RejectLog {
 public:
  static constexpr uint16_t kGroup = 0;

  // `on_overflow`: the kernel has dropped reports, because they came too fast. Throws Error.
  RejectLog(Loop& loop, Fd socket, std::function<void(const RejectedPacket&)> on_packet,
            std::function<void()> on_overflow);
  // Takes a turn's worth of what is waiting. False once nothing is.
  bool receive();

 private:
  Fd socket_;
  std::function<void(const RejectedPacket&)> on_packet_;
  std::function<void()> on_overflow_;
  Watch watch_;
};

}  // namespace ng
