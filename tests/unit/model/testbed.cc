#include "tests/unit/model/testbed.h"

#include <fcntl.h>
#include <netinet/tcp.h>
#include <openssl/ssl.h>
#include <sched.h>

#include "common/error.h"
#include "common/socket.h"
#include "io/file.h"
#include "relay/tcp_socket.h"
#include "sandbox/gate_sockets.h"
#include "sandbox/links.h"
#include "sandbox/namespaces.h"
#include "tests/unit/core/wire.h"
#include "tests/unit/model/random_policy.h"

namespace ng::model {
namespace {

std::optional<Time>& stopped_clock() {
  static std::optional<Time> now;
  return now;
}

void write_proc(const char* path, const std::string& text) {
  const Fd file(must(open(path, O_WRONLY | O_CLOEXEC), path));
  must(write(file.get(), text.data(), text.size()), path);
}

void enter(const Fd& network) { must(setns(network.get(), CLONE_NEWNET), "enter a network namespace"); }

Fd new_network() {
  must(unshare(CLONE_NEWNET), "make a network namespace");
  return own_network();
}

Fd bound_to(std::string_view address, uint16_t port, int type) {
  Fd made(must(socket(AF_INET, type, 0), "open a socket"));
  set_option(made.get(), SOL_SOCKET, SO_REUSEADDR, type == (SOCK_STREAM | SOCK_NONBLOCK) ? 1 : 0);
  SocketAddress local(Endpoint{*Address::parse(address), port});
  must(bind(made.get(), local.get(), local.size), "bind a socket");
  return made;
}

}  // namespace

// The linker sends every call of Clock::now() here.
Time real_now() asm("__real__ZNSt6chrono3_V212steady_clock3nowEv");
Time test_now() asm("__wrap__ZNSt6chrono3_V212steady_clock3nowEv");
Time test_now() { return stopped_clock() ? *stopped_clock() : real_now(); }

Testbed::Testbed() {
  const std::string uid_map = fmt::format("0 {} 1", geteuid());
  must(unshare(CLONE_NEWUSER), "make a user namespace");
  write_proc("/proc/self/uid_map", uid_map);
  // On one processor every packet passes through one queue, in order.
  cpu_set_t one{};
  CPU_SET(sched_getcpu(), &one);
  must(sched_setaffinity(0, sizeof one, &one), "stay on one processor");

  sandbox_ = new_network();
  gate_ = new_network();
  prepare_gate();
  add_veth(sandbox_.get(), {});
  home_ = new_network();
  prepare_gate();  // so that every address is local here too

  barrier_ = bound_to("127.0.0.1", 0, SOCK_DGRAM);
  upstream_ = bound_to("127.0.0.1", 0, SOCK_DGRAM | SOCK_NONBLOCK);
  udp_origin_ = bound_to("0.0.0.0", 443, SOCK_DGRAM | SOCK_NONBLOCK);
  for (const uint16_t port : {80, 443, 8443}) {
    for (const std::string_view address : kAddresses) {
      tcp_origins_.push_back(bound_to(address, port, SOCK_STREAM | SOCK_NONBLOCK));
      must(listen(tcp_origins_.back().get(), 64), "listen");
    }
  }
  tcp_origins_.push_back(bound_to("127.0.0.1", 0, SOCK_STREAM | SOCK_NONBLOCK));
  must(listen(tcp_origins_.back().get(), 64), "listen");
  stopped_clock() = real_now();
}

GateSockets Testbed::gate_sockets() const {
  enter(gate_);
  GateSockets sockets = open_gate_sockets();
  enter(home_);
  return sockets;
}

Endpoint Testbed::upstream() const { return *local_endpoint(upstream_.get()); }

Endpoint Testbed::web_proxy() const { return *local_endpoint(tcp_origins_.back().get()); }

Fd Testbed::connect(const Address& address, Port port) const {
  enter(sandbox_);
  Fd client(socket(AF_INET, (port.protocol == Protocol::kTcp ? SOCK_STREAM : SOCK_DGRAM) | SOCK_NONBLOCK, 0));
  enter(home_);
  set_option(client.get(), IPPROTO_TCP, TCP_NODELAY, 1);
  abort_connection(client.get());  // nothing lingers into the next scenario
  SocketAddress server(Endpoint{address, port.number});
  if (::connect(client.get(), server.get(), server.size) != 0 && errno != EINPROGRESS)
    shutdown(client.get(), SHUT_RDWR);
  return client;
}

void Testbed::set_dead(const Address& address, bool dead) const {
  for (const Fd& listener : tcp_origins_) {
    if (local_endpoint(listener.get())->address != address) continue;
    must(dead ? shutdown(listener.get(), SHUT_RD) : listen(listener.get(), 64), "stop or start listening");
  }
}

void Testbed::pass(Duration time) { *stopped_clock() += time; }

// A busy kernel can put off the delivery of packets. Once ours is here, so are all that were sent before it.
void Testbed::await_packets() const {
  SocketAddress self(*local_endpoint(barrier_.get()));
  char byte = 0;
  must(sendto(barrier_.get(), &byte, 1, 0, self.get(), self.size), "send to loopback");
  while (recv(barrier_.get(), &byte, 1, 0) < 0 && errno == EINTR) continue;
}

bool Testbed::answer_query(const Zone& zone) const {
  std::array<char, 512> query{};
  SocketAddress client;
  const ssize_t size = recvfrom(upstream_.get(), query.data(), query.size(), 0, client.get(), &client.size);
  if (size < 0) return false;
  const Name name = *parse_query({query.data(), static_cast<size_t>(size)})->name;
  std::vector<std::string> records;
  for (const Address& address : zone(name)) records.push_back(wire::a(name.text(), address.text(), 0));
  const std::string reply = wire::reply(name.text(), records).replace(0, 2, query.data(), 2);
  sendto(upstream_.get(), reply.data(), reply.size(), 0, client.get(), client.size);
  return true;
}

bool Testbed::serve(const Zone& zone) {
  await_packets();
  bool busy = answer_query(zone);
  for (const Fd& listener : tcp_origins_) {
    Fd accepted(accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK));
    if (!accepted) continue;
    abort_connection(accepted.get());
    connections_.push_back({std::move(accepted)});
    busy = true;
  }
  for (auto& [socket, bytes, answered] : connections_) {
    const size_t before = bytes.size();
    if (socket && !receive_into(socket, bytes)) socket.reset();
    busy |= bytes.size() > before;
    if (bytes.find(" HTTP/1.1\r\n", answered) == std::string::npos || !bytes.ends_with("\r\n\r\n")) continue;
    constexpr std::string_view kReply = "HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n";
    if (send(socket.get(), kReply.data(), kReply.size(), MSG_NOSIGNAL) > 0) answered = bytes.size();
  }
  std::array<char, 2048> datagram{};
  const ssize_t size = recv(udp_origin_.get(), datagram.data(), datagram.size(), 0);
  if (size >= 0) datagrams_.emplace_back(datagram.data(), size);
  return busy || size >= 0;
}

void Testbed::settle(Loop& loop, const Zone& zone) {
  constexpr int kQuietRounds = 6;
  Timer wake(loop, [] {});
  for (int quiet = 0, round = 0; quiet < kQuietRounds; ++round) {
    insist(round < 1000, "the gate does not come to rest");
    pass(1ns);
    wake.at_end_of_turn();
    loop.turn();
    quiet = serve(zone) ? 0 : quiet + 1;
  }
}

std::string Testbed::delivered(std::string_view marker) const {
  std::string all;
  for (const Connection& connection : connections_) {
    if (connection.bytes.find(marker) != std::string::npos) all += connection.bytes;
  }
  for (const std::string& datagram : datagrams_) {
    if (datagram.find(marker) != std::string::npos) all += datagram;
  }
  return all;
}

void Testbed::forget() {
  while (serve([](const Name&) { return std::vector<Address>(); })) continue;
  connections_.clear();
  datagrams_.clear();
}

std::string Testbed::client_hello(const Name& name, std::string_view marker) {
  static const Owned<SSL_CTX, SSL_CTX_free> kContext(SSL_CTX_new(TLS_client_method()));
  const Owned<SSL, SSL_free> client(SSL_new(kContext.get()));
  BIO* const out = BIO_new(BIO_s_mem());
  SSL_set_bio(client.get(), BIO_new(BIO_s_mem()), out);
  std::string text = name.text();
  if (!name.empty()) SSL_ctrl(client.get(), SSL_CTRL_SET_TLSEXT_HOSTNAME, TLSEXT_NAMETYPE_host_name, text.data());
  SSL_connect(client.get());
  std::string hello(BIO_ctrl_pending(out), '\0');
  BIO_read(out, hello.data(), static_cast<int>(hello.size()));
  constexpr size_t kRandomOffset = 11;
  return hello.replace(kRandomOffset, marker.size(), marker);
}

std::string first_message(const Attempt& attempt, const std::string& marker) {
  switch (attempt.speech) {
    case Speech::kTls:
    case Speech::kNamelessTls:
      return Testbed::client_hello(attempt.name, marker);
    case Speech::kHttp:  // with blanks that the proxy does not pass on
      return fmt::format("{} HTTP/1.1\r\nHost: {}:{}\r\nx-flow:   {}\r\n\r\n", attempt.request, attempt.name.text(),
                         attempt.port.number, marker);
    case Speech::kHttp2:
      return "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + marker;
    case Speech::kQuic:
      return std::string("\xc0\0\0\0\1", 5) + marker;
    case Speech::kOther:
      break;
  }
  return "SSH-2.0-" + marker + "\r\n";
}

bool receive_into(const Fd& socket, std::string& bytes) {
  std::array<char, 16 << 10> chunk;
  for (;;) {
    const ssize_t size = recv(socket.get(), chunk.data(), chunk.size(), 0);
    if (size <= 0) return size < 0 && would_block();
    bytes.append(chunk.data(), size);
  }
}

}  // namespace ng::model
