#include "resolver/upstream_channel.h"

#include <netinet/tcp.h>
#include <unistd.h>

#include "common/error.h"
#include "common/limits.h"
#include "common/socket.h"

namespace ng {

struct UpstreamChannel::Asked {
  UpstreamChannel* channel;
  Callback callback;
  size_t answered_before;
};

UpstreamChannel::UpstreamChannel(Loop& loop, const Endpoint& server, Protocol protocol)
    : loop_(loop), server_(server), protocol_(protocol), opened_(loop.now()) {
  // With all of these given, c-ares needs no file.
  std::string lookups = "b";
  ares_options options{.flags = ARES_FLAG_STAYOPEN | (protocol == Protocol::kTcp ? ARES_FLAG_USEVC : ARES_FLAG_IGNTC),
                       .timeout = static_cast<int>(milliseconds(bound::kUpstreamWait + 1s).count()),
                       .tries = 1,
                       .ndots = 1,
                       .lookups = lookups.data(),
                       .sock_state_cb = on_socket,
                       .sock_state_cb_data = this};
  constexpr int kGiven = ARES_OPT_FLAGS | ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_NDOTS | ARES_OPT_LOOKUPS |
#ifdef ARES_OPT_QUERY_CACHE
                         ARES_OPT_QUERY_CACHE |  // for 0 s
#endif
                         ARES_OPT_SOCK_STATE_CB | ARES_OPT_SERVERS | ARES_OPT_DOMAINS | ARES_OPT_SORTLIST |
                         ARES_OPT_NOROTATE;
  ares_channel made = nullptr;
  if (ares_init_options(&made, &options, kGiven) != ARES_SUCCESS) return;
  channel_.reset(made);

  static constexpr ares_socket_functions kSockets{
      .asocket = open_socket,
      .aclose = [](int fd, void*) { return close(fd); },
      .aconnect = [](int fd, const sockaddr* to, socklen_t size, void*) { return connect(fd, to, size); },
      .arecvfrom = receive,
      .asendv =
          [](int fd, const iovec* parts, int count, void*) {
            const msghdr message{.msg_iov = const_cast<iovec*>(parts), .msg_iovlen = static_cast<size_t>(count)};
            return sendmsg(fd, &message, MSG_NOSIGNAL);
          }};
  ares_set_socket_functions(made, &kSockets, this);
  ares_addr_port_node node{
      .family = domain_of(server.address.family()), .udp_port = server.port, .tcp_port = server.port};
  server.address.bytes().copy(reinterpret_cast<char*>(&node.addr), sizeof node.addr);
  if (ares_set_servers_ports(made, &node) != ARES_SUCCESS) channel_.reset();
}

bool UpstreamChannel::spent() const {
  return sent_ >= bound::kQueriesPerSourcePort || loop_.now() - opened_ >= bound::kSourcePortLifetime;
}

bool UpstreamChannel::takes_queries(const Endpoint& server, Protocol protocol) const {
  return server == server_ && protocol == protocol_ && !spent();
}

bool UpstreamChannel::finished() const {
  return spent() && (pending_ == 0 || loop_.now() - opened_ > bound::kSourcePortLifetime + bound::kUpstreamWait);
}

void UpstreamChannel::send(std::string_view query, Callback callback) {
  ++sent_;
  ++pending_;
  auto* asked = new Asked{this, std::move(callback), answered_};  // on_reply() owns it
  errno = 0;
  if (!channel_) return on_reply(asked, ARES_ECONNREFUSED, 0, nullptr, 0);
  ares_send(channel_.get(), reinterpret_cast<const uint8_t*>(query.data()), static_cast<int>(query.size()), on_reply,
            asked);
}

// c-ares 1.34 reads one datagram a call, but replies that are handled in one turn share a commit of their pins.
void UpstreamChannel::process(int readable, int writable) {
  size_t calls = 0;
  do {
    errno = 0;
    may_have_more_ = false;
    ares_process_fd(channel_.get(), readable, writable);
    tap_.forget_replies();
  } while (may_have_more_ && ++calls < bound::kQueriesPerSourcePort);
}

int UpstreamChannel::open_socket(int domain, int type, int protocol, void* self) {
  static_cast<UpstreamChannel*>(self)->tap_.restart_stream();
  const int fd = socket(domain, type | SOCK_NONBLOCK | SOCK_CLOEXEC, protocol);
  if (fd < 0) return fd;
  if (type == SOCK_STREAM) set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(fd, SOL_SOCKET, SO_RCVBUF, 1 << 20);
  return fd;
}

ssize_t UpstreamChannel::receive(int fd, void* into, size_t size, int flags, sockaddr* from, socklen_t* from_size,
                                 void* self) {
  auto& channel = *static_cast<UpstreamChannel*>(self);
  channel.may_have_more_ = false;
  if (channel.tap_.replies() < bound::kQueriesPerSourcePort) {
    const ssize_t got = recvfrom(fd, into, size, flags, from, from_size);
    if (got < 0) return got;
    const std::span bytes(static_cast<char*>(into), got);
    if (channel.protocol_ == Protocol::kTcp) {
      channel.tap_.pass_stream(bytes);
      return got;
    }
    channel.may_have_more_ = channel.tap_.pass_datagram(bytes);
    if (channel.may_have_more_) return got;
  }
  errno = EAGAIN;  // the rest is for the loop's next turn
  return -1;
}

void UpstreamChannel::on_socket(void* self, int fd, int readable, int writable) {
  auto* channel = static_cast<UpstreamChannel*>(self);
  channel->watches_.erase(fd);
  const uint32_t events = (readable != 0 ? EPOLLIN : 0U) | (writable != 0 ? EPOLLOUT : 0U);
  if (events == 0) return;
  try {
    channel->watches_.try_emplace(fd, channel->loop_, fd, events, [channel, fd](uint32_t ready) {
      // Reading comes first: if a write fails, c-ares drops the answers that have already arrived.
      ready == EPOLLOUT ? channel->process(ARES_SOCKET_BAD, fd) : channel->process(fd, ARES_SOCKET_BAD);
    });
  } catch (const Error&) {
    channel->sent_ = bound::kQueriesPerSourcePort;  // it takes no more, and its queries time out
  }
}

// Versions of c-ares give different statuses for one failure, so only success counts.
void UpstreamChannel::on_reply(void* context, int status, int, unsigned char* reply, int size) {
  const std::unique_ptr<Asked> asked(static_cast<Asked*>(context));
  UpstreamChannel& channel = *asked->channel;
  --channel.pending_;
  if (status != ARES_SUCCESS) return asked->callback({"", channel.answered_ > asked->answered_before});
  ++channel.answered_;
  asked->callback({channel.tap_.original({reinterpret_cast<char*>(reply), static_cast<size_t>(size)}), false});
}

}  // namespace ng
