#include "relay/relay.h"

#include <fcntl.h>
#include <netinet/tcp.h>

namespace ng {
namespace {

// Accepted sockets inherit these. Keep-alive finds a client that closed long ago, if its server never says more.
// The veth pair has no bottleneck to model, so it gets the congestion control that costs least; BBR would pace it.
void tune_listener(int listener) {
  constexpr std::string_view kReno = "reno";
  setsockopt(listener, IPPROTO_TCP, TCP_CONGESTION, kReno.data(), kReno.size());
  set_option(listener, IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(listener, IPPROTO_TCP, TCP_NOTSENT_LOWAT, bound::kUnsentFlowBytes);
  set_option(listener, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(listener, IPPROTO_TCP, TCP_KEEPIDLE, 60);
}

}  // namespace

Relay::Relay(Loop& loop, Gatekeeper& gatekeeper, Inspector& proxy, RelayResources& resources)
    : shared_{loop, gatekeeper,
              [this](TrackedFlow& flow) {
                ended_.push_back(&flow);
                reaper_.at_end_of_turn();
              }},
      proxy_(proxy),
      resources_(resources),
      limits_(gatekeeper.matcher().policy().limits),
      openings_(limits_.connections_per_second, limits_.connections_per_second),
      reaper_(loop, [this] {
        for (const TrackedFlow* flow : std::exchange(ended_, {})) resources_.flows -= flows_.erase(flow);
      }) {}

Relay::~Relay() { resources_.flows -= flows_.size(); }

TrackedFlow* Relay::open(const Endpoint& destination, Protocol protocol) {
  // No gate may have more flows than are left for the others and itself, so none can starve its neighbours.
  const bool affordable = flows_.size() + resources_.flows < resources_.flow_budget;
  if (flows_.size() >= limits_.connections || !affordable || !openings_.take(shared_.loop.now())) {
    shared_.gatekeeper.record({.reason = Reason::kConnectionLimit,
                               .address = destination.address,
                               .port = Port{destination.port, protocol},
                               .detail = affordable ? "" : std::string(kShortOfDescriptors)});
    return nullptr;
  }
  auto flow = std::make_unique<TrackedFlow>(shared_, destination, protocol);
  TrackedFlow* key = flow.get();
  flows_.emplace(key, std::move(flow));
  ++resources_.flows;
  return key;
}

// `addressed` is the socket whose own address says where the flow is going.
void Relay::carry(int addressed, Fd client, const std::function<void(TcpCarrier&)>& start) {
  const auto destination = local_endpoint(addressed);
  TrackedFlow* flow = destination ? open(*destination, Protocol::kTcp) : nullptr;
  if (!flow) return abort_connection(addressed);
  if (SocketAddress peer; getpeername(client.get(), peer.get(), &peer.size) == 0) flow->client = {peer.endpoint().port};
  flow->attempt([&] {
    auto carrier = std::make_unique<TcpCarrier>(*flow, resources_.pipes, proxy_, std::move(client));
    TcpCarrier& tcp = *carrier;
    flow->carrier = std::move(carrier);
    start(tcp);
  });
}

void Relay::accept_from(Fd listener, std::function<void(Fd)> on_connection) {
  tune_listener(listener.get());
  acceptors_.emplace_back(shared_.loop, std::move(listener), std::move(on_connection), [this] {
    shared_.gatekeeper.record({.reason = Reason::kConnectionLimit, .detail = std::string(kShortOfDescriptors)});
  });
}

void Relay::listen(Fd tcp, Fd udp, Fd raw_udp) {
  accept_from(std::move(tcp), [this](Fd client) {
    const int addressed = client.get();
    carry(addressed, std::move(client), [](TcpCarrier& carrier) { carrier.start(); });
  });
  udp_.emplace_back(shared_.loop, std::move(udp), std::move(raw_udp),
                    [this](const Endpoint& destination) { return open(destination, Protocol::kUdp); });
}

void Relay::open_host_port(Fd listener) {
  accept_from(std::move(listener), [this](Fd client) {
    const int addressed = client.get();
    carry(addressed, std::move(client), [](TcpCarrier& carrier) { carrier.join(); });
  });
}

void Relay::open_published(Fd pairs) {
  published_ = std::move(pairs);
  published_watch_.emplace(shared_.loop, published_.get(), EPOLLIN, [this](uint32_t) { join_published(); });
}

void Relay::join_published() {
  std::vector<Fd> sockets;
  char byte = 0;
  if (receive_with_fds(published_.get(), &byte, 1, sockets, MSG_DONTWAIT) == 0) return published_watch_.reset();
  if (sockets.size() != 2) return;
  for (const Fd& socket : sockets) fcntl(socket.get(), F_SETFL, O_NONBLOCK);
  carry(sockets[0].get(), std::move(sockets[1]), [&](TcpCarrier& carrier) { carrier.join(std::move(sockets[0])); });
}

void Relay::revise() {
  const Limits& limits = shared_.gatekeeper.matcher().policy().limits;
  if (std::exchange(limits_, limits) != limits) {
    openings_ = TokenBucket(limits.connections_per_second, limits.connections_per_second);
  }
  for (const auto& [key, flow] : flows_) flow->revise();
}

void Relay::revise(const Address& address) {
  for (const auto& [key, flow] : flows_) {
    if (flow->destination().address == address) flow->revise();
  }
}

bool Relay::drain() {
  bool more = false;
  for (Acceptor& acceptor : acceptors_) more |= acceptor.accept();
  for (UdpRelay& udp : udp_) udp.receive();
  return more || std::ranges::any_of(flows_, [](const auto& item) {
           return !item.second->ended() && item.second->carrier && item.second->carrier->sending();
         });
}

void Relay::for_each(const std::function<void(const TrackedFlow&)>& visit) const {
  for (const auto& [key, flow] : flows_) visit(*flow);
}

}  // namespace ng
