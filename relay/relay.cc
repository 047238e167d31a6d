#include "relay/relay.h"

#include <fcntl.h>
#include <netinet/tcp.h>

#include "relay/greeting.h"
#include "relay/splice.h"

namespace ng {
namespace {

// Accepted sockets inherit these. Keep-alive finds a client that closed long ago, if its server never says more.
// The cable has no bottleneck to model, so it gets the congestion control that costs least; BBR would pace it.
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
              [this](Passage& passage) {
                ended_.push_back(&passage);
                reaper_.at_end_of_turn();
              }},
      proxy_(proxy),
      resources_(resources),
      limits_(gatekeeper.matcher().policy().limits),
      openings_(limits_.connections_per_second, limits_.connections_per_second),
      reaper_(loop, [this] {
        for (const Passage* passage : std::exchange(ended_, {})) resources_.flows -= passages_.erase(passage);
      }) {}

Relay::~Relay() { resources_.flows -= passages_.size(); }

Passage* Relay::open(const Endpoint& destination, Protocol protocol) {
  // No gate may have more flows than are left for the others and itself, so none can starve its neighbours.
  const bool affordable = passages_.size() + resources_.flows < resources_.flow_budget;
  if (passages_.size() >= limits_.connections || !affordable || !openings_.take(shared_.loop.now())) {
    shared_.gatekeeper.record({.reason = Reason::kConnectionLimit,
                               .address = destination.address,
                               .port = Port{destination.port, protocol},
                               .detail = affordable ? "" : std::string(kShortOfDescriptors)});
    return nullptr;
  }
  auto passage = std::make_unique<Passage>(shared_, destination, protocol);
  Passage* key = passage.get();
  passages_.emplace(key, std::move(passage));
  ++resources_.flows;
  return key;
}

Passage* Relay::open(const Fd& client) {
  const auto destination = local_endpoint(client.get());
  Passage* passage = destination ? open(*destination, Protocol::kTcp) : nullptr;
  if (!passage) abort_connection(client.get());
  return passage;
}

void Relay::accept_from(Fd listener, std::function<void(Fd)> on_connection) {
  tune_listener(listener.get());
  acceptors_.emplace_back(shared_.loop, std::move(listener), std::move(on_connection), [this] {
    shared_.gatekeeper.record({.reason = Reason::kConnectionLimit, .detail = std::string(kShortOfDescriptors)});
  });
}

void Relay::listen(Fd tcp, Fd udp, Fd raw_udp) {
  accept_from(std::move(tcp), [this](Fd client) {
    if (Passage* passage = open(client)) {
      const Opening opening = shared_.gatekeeper.opening(passage->destination().address, passage->port());
      greet(*passage, std::move(client), opening, resources_.pipes, proxy_);
    }
  });
  udp_.emplace_back(shared_.loop, std::move(udp), std::move(raw_udp),
                    [this](const Endpoint& destination) { return open(destination, Protocol::kUdp); });
}

void Relay::open_host_port(Fd listener) {
  accept_from(std::move(listener), [this](Fd client) {
    if (Passage* passage = open(client)) {
      passage->take_as_door();
      passage->attempt([&] { splice_through(*passage, resources_.pipes, std::move(client)); });
    }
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
  Passage* passage = sockets.size() == 2 ? open(sockets[0]) : nullptr;
  if (!passage) return;
  for (const Fd& socket : sockets) fcntl(socket.get(), F_SETFL, O_NONBLOCK);
  passage->take_as_door();
  passage->attempt([&] {
    passage->carrier = splice_sockets(*passage, resources_.pipes, std::move(sockets[1]), std::move(sockets[0]), "");
  });
}

void Relay::revise() {
  const Limits& limits = shared_.gatekeeper.matcher().policy().limits;
  if (std::exchange(limits_, limits) != limits) {
    openings_ = TokenBucket(limits.connections_per_second, limits.connections_per_second);
  }
  for (const auto& [key, passage] : passages_) passage->revise();
}

bool Relay::drain() {
  bool more = false;
  for (Acceptor& acceptor : acceptors_) more |= acceptor.accept();
  for (UdpRelay& udp : udp_) udp.receive();
  return more || std::ranges::any_of(passages_, [](const auto& item) {
           return !item.second->ended() && item.second->carrier && item.second->carrier->sending();
         });
}

void Relay::for_each(const std::function<void(const Passage&)>& visit) const {
  for (const auto& [key, passage] : passages_) visit(*passage);
}

}  // namespace ng
