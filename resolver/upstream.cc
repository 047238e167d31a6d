#include "resolver/upstream.h"

#include <ares.h>

#include <map>

#include "common/cursor.h"
#include "common/error.h"
#include "common/limits.h"
#include "common/socket.h"
#include "resolver/upstream_message.h"

namespace ng {
namespace {

constexpr auto kFirstRetry = 700ms;  // c-ares doubles it after each round of the servers
constexpr auto kTick = 100ms;
constexpr auto kAvoidSilentServerFor = 30s;

std::string_view failure_text(int status) {
  if (status == ARES_SUCCESS) return "";
  if (status == ARES_ETIMEOUT || status == ARES_EDESTRUCTION) return "it did not reply in time";
  if (out_of_descriptors()) return kShortOfDescriptors;
  return "it failed, refused the query or is not running";  // c-ares reports all three alike
}

}  // namespace

// c-ares keeps one source port for as long as a channel is busy, and a sandbox could keep it busy. So channels are
// short-lived, which leaves a forger the port to guess as well as the id.
//
// TCP has channels of its own. c-ares would turn to TCP by itself, but it tries a connection only once, and would give
// that try no longer than a first datagram.
class Upstream::Channel {
 public:
  Channel(Upstream& owner, Protocol protocol) : owner_(owner), protocol_(protocol), opened_(owner.loop_.now()) {
    const bool tcp = protocol == Protocol::kTcp;
    const milliseconds share = milliseconds(bound::kUpstreamWait) / std::max<size_t>(owner.servers_.size(), 1);
    // With all of these given, c-ares looks for no file.
    std::string lookups = "b";
    ares_options options{.flags = ARES_FLAG_STAYOPEN | (tcp ? ARES_FLAG_USEVC : ARES_FLAG_IGNTC),
                         .timeout = static_cast<int>((tcp ? std::max(share, kFirstRetry) : kFirstRetry).count()),
                         .tries = 3,
                         .ndots = 1,
                         .socket_receive_buffer_size = 1 << 20,
                         .lookups = lookups.data(),
                         .sock_state_cb = on_socket,
                         .sock_state_cb_data = this};
    ares_channel channel = nullptr;
    if (ares_init_options(&channel, &options,
                          ARES_OPT_FLAGS | ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_NDOTS | ARES_OPT_SOCK_RCVBUF |
                              ARES_OPT_LOOKUPS | ARES_OPT_SOCK_STATE_CB | ARES_OPT_SERVERS | ARES_OPT_DOMAINS |
                              ARES_OPT_SORTLIST | ARES_OPT_NOROTATE) != ARES_SUCCESS) {
      return;
    }
    channel_.reset(channel);
    std::vector<ares_addr_port_node> nodes(owner.servers_.size());
    for (size_t i = 0; i < nodes.size(); ++i) {
      const Endpoint& server = owner.servers_[(owner.first_server_ + i) % nodes.size()];
      nodes[i] = {.next = i + 1 < nodes.size() ? &nodes[i + 1] : nullptr,
                  .family = domain_of(server.address.family()),
                  .udp_port = server.port,
                  .tcp_port = server.port};
      server.address.bytes().copy(reinterpret_cast<char*>(&nodes[i].addr), sizeof nodes[i].addr);
    }
    if (nodes.empty() || ares_set_servers_ports(channel, nodes.data()) != ARES_SUCCESS) channel_.reset();
  }

  Protocol protocol() const { return protocol_; }
  bool takes_queries() const {
    return !retired_ && sent_ < bound::kQueriesPerSourcePort && age() < bound::kSourcePortLifetime;
  }
  bool finished() const {
    return !takes_queries() && (pending_ == 0 || age() > bound::kSourcePortLifetime + bound::kUpstreamWait);
  }
  void retire() { retired_ = true; }

  void send(Request request) {
    ++sent_;
    ++pending_;
    auto* asked = new Asked{this, std::move(request), answered_};  // on_reply() owns it
    if (!channel_) return on_reply(asked, ARES_ECONNREFUSED, 0, nullptr, 0);
    errno = 0;
    const std::string& query = asked->request.query;
    ares_send(channel_.get(), reinterpret_cast<const uint8_t*>(query.data()), static_cast<int>(query.size()), on_reply,
              asked);
  }

  void process(int readable, int writable) {
    errno = 0;
    reading_ = readable;
    if (channel_) ares_process_fd(channel_.get(), readable, writable);
  }

 private:
  struct Asked {
    Channel* channel;
    Request request;
    size_t answered_before;
  };

  Duration age() const { return owner_.loop_.now() - opened_; }

  static void on_socket(void* self, int fd, int readable, int writable) {
    auto* channel = static_cast<Channel*>(self);
    channel->watches_.erase(fd);
    const uint32_t events = (readable != 0 ? EPOLLIN : 0U) | (writable != 0 ? EPOLLOUT : 0U);
    if (events == 0) return;
    try {
      channel->watches_.try_emplace(fd, channel->owner_.loop_, fd, events, [channel, fd](uint32_t ready) {
        // Reading comes first: if a write fails, c-ares drops the answers that have already arrived.
        ready == EPOLLOUT ? channel->process(ARES_SOCKET_BAD, fd) : channel->process(fd, ARES_SOCKET_BAD);
      });
    } catch (const Error&) {
      channel->retire();  // its queries time out
    }
  }

  static void on_reply(void* context, int status, int timeouts, unsigned char* reply, int size) {
    const std::unique_ptr<Asked> asked(static_cast<Asked*>(context));
    Channel& channel = *asked->channel;
    Upstream& owner = channel.owner_;
    --channel.pending_;
    if (status == ARES_SUCCESS && timeouts > 0) owner.prefer_peer_of(channel.reading_);
    Result result{std::move(asked->request),
                  status == ARES_SUCCESS ? std::string(reinterpret_cast<char*>(reply), size) : "",
                  failure_text(status)};
    if (status == ARES_SUCCESS) ++channel.answered_;
    // RFC 7766 section 6.2.4. A server may close after each answer, and c-ares counts that against all who waited.
    const bool crowded_out = status == ARES_ECONNREFUSED && channel.answered_ > asked->answered_before &&
                             owner.loop_.now() - result.request.asked < bound::kUpstreamWait;
    result.ask_by_tcp = channel.protocol_ == Protocol::kUdp ? may_be_truncated(result.reply) : crowded_out;
    owner.results_.push_back(std::move(result));
    owner.delivery_.at_end_of_turn();
  }

  Upstream& owner_;
  Protocol protocol_;
  Time opened_;
  int reading_ = ARES_SOCKET_BAD;
  size_t sent_ = 0;
  size_t answered_ = 0;
  size_t pending_ = 0;
  bool retired_ = false;
  std::map<int, Watch> watches_;
  Owned<ares_channeldata, ares_destroy> channel_;  // last: destroying it calls back
};

Upstream::Upstream(Loop& loop)
    : loop_(loop), ticker_(loop, [this] { tick(); }), delivery_(loop, [this] { deliver(); }) {}

Upstream::~Upstream() = default;

bool Upstream::set_servers(std::vector<Endpoint> servers) {
  if (servers == servers_) return false;
  servers_ = std::move(servers);
  first_server_ = 0;
  for (Channel& channel : channels_) channel.retire();
  return true;
}

// c-ares does not say which server replied, and after a timeout that may still be the first.
void Upstream::prefer_peer_of(int socket) {
  SocketAddress peer;
  if (getpeername(socket, peer.get(), &peer.size) != 0) return;
  const size_t server = std::ranges::find(servers_, peer.endpoint()) - servers_.begin();
  if (server == servers_.size() || server == first_server_) return;
  first_server_ = server;
  first_server_until_ = loop_.now() + kAvoidSilentServerFor;
  for (Channel& channel : channels_) channel.retire();
}

uint16_t Upstream::random_id() {
  if (entropy_.empty()) entropy_ = random_bytes(256);
  const uint16_t id = Cursor(std::string_view(entropy_).substr(entropy_.size() - 2)).u16();
  entropy_.resize(entropy_.size() - 2);
  return id;
}

Upstream::Channel& Upstream::channel_for(Protocol protocol) {
  for (Channel& channel : channels_) {
    if (channel.protocol() == protocol && channel.takes_queries()) return channel;
  }
  channels_.remove_if([](const Channel& channel) { return channel.finished(); });
  if (loop_.now() > first_server_until_) first_server_ = 0;
  ticker_.by(loop_.now() + kTick);
  return channels_.emplace_front(*this, protocol);
}

void Upstream::ask(const Name& name, Family family, Callback callback) {
  channel_for(Protocol::kUdp).send({write_query(random_id(), name, family), std::move(callback), loop_.now()});
}

void Upstream::tick() {
  for (Channel& channel : channels_) channel.process(ARES_SOCKET_BAD, ARES_SOCKET_BAD);
  channels_.remove_if([](const Channel& channel) { return channel.finished(); });
  if (!channels_.empty()) ticker_.after(kTick);
}

void Upstream::deliver() {
  for (Result& result : std::exchange(results_, {})) {
    if (result.ask_by_tcp) {
      channel_for(Protocol::kTcp).send(std::move(result.request));
    } else {
      result.request.callback(result.reply, result.failure);
    }
  }
}

}  // namespace ng
