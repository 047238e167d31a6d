#include "firewall/reject_log.h"

#include <netinet/icmp6.h>
#include <netinet/in.h>
// After <netinet/in.h>, whose definitions these then leave alone.
#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_log.h>

#include "common/cursor.h"
#include "common/error.h"
#include "common/limits.h"
#include "common/socket.h"
#include "firewall/netlink.h"

namespace ng {
namespace {

constexpr uint32_t kCopiedBytes = 96;
constexpr uint8_t kEchoRequest = 8;

void subscribe(int socket) {
  NetlinkBuffer buffer{};
  nlmsghdr* message = mnl_nlmsg_put_header(&buffer);
  message->nlmsg_type = (NFNL_SUBSYS_ULOG << 8U) | NFULNL_MSG_CONFIG;
  message->nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK;
  static_cast<nfgenmsg*>(mnl_nlmsg_put_extra_header(message, sizeof(nfgenmsg)))->res_id = htons(RejectLog::kGroup);
  mnl_attr_put_u8(message, NFULA_CFG_CMD, NFULNL_CFG_CMD_BIND);
  const nfulnl_msg_config_mode mode{.copy_range = htonl(kCopiedBytes), .copy_mode = NFULNL_COPY_PACKET};
  mnl_attr_put(message, NFULA_CFG_MODE, sizeof mode, &mode);
  mnl_attr_put_u32(message, NFULA_CFG_QTHRESH, htonl(1));
  if (const int error = ask_netfilter(socket, message, message->nlmsg_len)) {
    throw Error("cannot listen for rejected packets (the kernel needs nfnetlink_log): {}", std::strerror(error));
  }
}

}  // namespace

std::optional<RejectedPacket> read_rejected(std::string_view packet) {
  Cursor in(packet);
  const uint8_t first = in.u8();
  const bool v4 = first >> 4U == 4;
  in.take(v4 ? 8 : 5);
  uint8_t protocol = in.u8();
  in.take(v4 ? 6 : 17);
  const auto destination = Address::from_bytes(in.take(v4 ? 4 : 16));
  if (v4) in.take((std::max(first & 15U, 5U) - 5) * 4);  // options
  if (!v4 && protocol == IPPROTO_HOPOPTS) {
    protocol = in.u8();
    in.take(6 + (size_t{8} * in.u8()));
  }
  const uint16_t source_port = in.u16();
  const uint8_t icmp_type = source_port >> 8U;
  const uint16_t port = in.u16();
  if (!in.ok()) return std::nullopt;
  if (protocol == IPPROTO_TCP) return RejectedPacket{*destination, Port{port, Protocol::kTcp}, source_port};
  if (protocol == IPPROTO_UDP) return RejectedPacket{*destination, Port{port, Protocol::kUdp}, source_port};
  if (protocol == IPPROTO_IGMP || (protocol == IPPROTO_ICMP && icmp_type != kEchoRequest) ||
      (protocol == IPPROTO_ICMPV6 && icmp_type != ICMP6_ECHO_REQUEST)) {
    return std::nullopt;
  }
  return RejectedPacket{*destination};
}

RejectLog::RejectLog(Loop& loop, Fd socket, std::function<void(const RejectedPacket&)> on_packet,
                     std::function<void()> on_overflow)
    : socket_(std::move(socket)),
      on_packet_(std::move(on_packet)),
      on_overflow_(std::move(on_overflow)),
      watch_(loop, socket_.get(), EPOLLIN, [this](uint32_t) { receive(); }) {
  set_option(socket_.get(), SOL_SOCKET, SO_RCVBUF, 1 << 20);
  subscribe(socket_.get());
}

bool RejectLog::receive() {
  constexpr mnl_attr_cb_t kOnAttribute = [](const nlattr* attribute, void* self) {
    if (mnl_attr_get_type(attribute) != NFULA_PAYLOAD) return MNL_CB_OK;
    const auto packet =
        read_rejected({static_cast<const char*>(mnl_attr_get_payload(attribute)), mnl_attr_get_payload_len(attribute)});
    if (packet) static_cast<RejectLog*>(self)->on_packet_(*packet);
    return MNL_CB_OK;
  };
  constexpr mnl_cb_t kOnMessage = [](const nlmsghdr* message, void* self) {
    return mnl_attr_parse(message, sizeof(nfgenmsg), kOnAttribute, self);
  };
  NetlinkBuffer buffer;
  for (int i = 0; i < bound::kWorkPerTurn; ++i) {
    const ssize_t size = recv(socket_.get(), &buffer, sizeof buffer, MSG_DONTWAIT);
    if (size < 0 && errno != ENOBUFS) return false;
    if (size < 0) on_overflow_();
    if (size > 0) mnl_cb_run(&buffer, size, 0, 0, kOnMessage, this);
  }
  return true;
}

}  // namespace ng
