// Both ends are the same program, so plain values travel as they lie in memory. Receipts come from the process that
// reads hostile bytes: they hold only numbers and strings, and every read is checked.

#include "gate/orders.h"

#include "common/cursor.h"
#include "common/error.h"
#include "common/socket.h"

namespace ng {
namespace {

constexpr size_t kLargestMessage = 256 << 20;

// The fields of each message, for writing and reading alike.
auto fields(Host& v) { return std::tie(v.own, v.routed, v.treat_as_public); }
auto fields(Target& v) { return std::tie(v.kind, v.name, v.prefix, v.ports, v.ports_written); }
auto fields(Rule& v) {
  return std::tie(v.targets, v.phases, v.private_ranges, v.verify, v.requests, v.max_upload, v.budget);
}
auto fields(Secret& v) { return std::tie(v.name, v.hosts, v.headers, v.query, v.json_fields, v.foreign_credentials); }
auto fields(Policy& v) { return std::tie(v.rules, v.deny, v.secrets, v.max_ttl, v.grace, v.limits); }
auto fields(Grant& v) { return std::tie(v.target, v.until); }
auto fields(Rules& v) { return std::tie(v.policy, v.phase, v.grants); }
auto fields(Name& v) { return v.fields(); }
auto fields(Ports& v) { return v.fields(); }
auto fields(RequestPattern& v) { return v.fields(); }
auto fields(SecretValue& v) { return std::tie(v.name, v.placeholder, v.value); }
auto fields(ProxySetup& v) { return std::tie(v.ca_certificate, v.ca_key, v.secrets); }
auto fields(GateSockets::OfFamily& v) {
  return std::tie(v.family, v.dns_udp, v.dns_tcp, v.relay_udp, v.relay_tcp, v.raw_udp);
}
auto fields(GateSockets& v) { return std::tie(v.families, v.rules, v.rejects, v.host_ports, v.published); }
auto fields(order::SetOutputs& v) { return std::tie(v.log, v.notices, v.terminal, v.colour); }
auto fields(order::SetHost& v) { return std::tie(v.host, v.upstreams); }
auto fields(order::SetRoots& v) { return std::tie(v.pem); }
auto fields(order::Open& v) { return std::tie(v.id, v.rules, v.egress, v.sockets, v.proxy, v.pin_file); }
auto fields(order::Update& v) { return std::tie(v.id, v.rules); }
auto fields(order::SetSecret& v) { return std::tie(v.id, v.secret); }
auto fields(order::LogGrant& v) { return std::tie(v.id, v.target, v.seconds); }
auto fields(order::Inspect& v) { return std::tie(v.id); }
auto fields(order::Close& v) { return std::tie(v.id); }
auto fields(order::Finish& v) { return std::tie(v.id); }
auto fields(Totals& v) { return std::tie(v.blocks, v.blocked, v.flows, v.sent, v.received, v.records, v.lost); }
auto fields(LivePin& v) { return std::tie(v.name, v.address, v.seconds); }
auto fields(LiveFlow& v) { return std::tie(v.name, v.destination, v.protocol, v.source, v.sent, v.received); }
auto fields(Receipt& v) { return std::tie(v.error, v.totals, v.pins, v.flows, v.counters); }

template <typename Items>
concept List = requires(Items items) { items.emplace_back(); };

struct Packer {
  void operator()(std::string& text) {
    put_number(bytes, text.size(), 4);
    bytes += text;
  }
  void operator()(Fd& fd) {
    put_number(bytes, fd ? 1 : 0, 1);
    if (fd) fds.push_back(fd.get());
  }
  template <List Items>
  void operator()(Items& items) {
    put_number(bytes, items.size(), 4);
    for (auto& item : items) (*this)(item);
  }
  template <typename Value>
  void operator()(std::optional<Value>& value) {
    put_number(bytes, value ? 1 : 0, 1);
    if (value) (*this)(*value);
  }
  void operator()(Order& order) {
    put_number(bytes, order.index(), 1);
    std::visit(*this, order);
  }
  template <typename Value>
  void operator()(Value& value) {
    if constexpr (std::is_trivially_copyable_v<Value>) {
      bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
    } else {
      std::apply([this](auto&... field) { ((*this)(field), ...); }, fields(value));
    }
  }

  std::string bytes;
  std::vector<int> fds;
};

struct Unpacker {
  void operator()(std::string& text) { text = in.counted(4); }
  void operator()(Fd& fd) {
    if (in.u8() != 0 && next_fd < fds.size()) fd = std::move(fds[next_fd++]);
  }
  template <List Items>
  void operator()(Items& items) {
    for (uint32_t count = in.number(4); count > 0 && in.ok(); --count) (*this)(items.emplace_back());
  }
  template <typename Value>
  void operator()(std::optional<Value>& value) {
    if (in.u8() != 0) (*this)(value.emplace());
  }
  void operator()(Order& order) {
    [&, index = in.u8()]<size_t... kIndex>(std::index_sequence<kIndex...>) {
      ((index == kIndex ? (*this)(order.emplace<kIndex>()) : void()), ...);
    }(std::make_index_sequence<std::variant_size_v<Order>>());
  }
  template <typename Value>
  void operator()(Value& value) {
    if constexpr (std::is_trivially_copyable_v<Value>) {
      in.take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    } else {
      std::apply([this](auto&... field) { ((*this)(field), ...); }, fields(value));
    }
  }

  Cursor in;
  std::vector<Fd> fds;
  size_t next_fd = 0;
};

void send_packed(int socket, auto& message) {
  Packer packer;
  packer(message);
  std::string frame;
  put_number(frame, packer.bytes.size(), 4);
  frame += packer.bytes;
  for (std::string_view rest = frame; !rest.empty();) {
    const ssize_t sent = send_with_fds(socket, rest, packer.fds);
    if (sent < 0 && errno == EINTR) continue;
    rest.remove_prefix(must(sent, "reach the worker"));
    packer.fds.clear();
  }
}

bool receive_exactly(int socket, std::string& bytes, std::vector<Fd>& fds) {
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t size = receive_with_fds(socket, &bytes[done], bytes.size() - done, fds);
    if (size < 0 && errno == EINTR) continue;
    if (size <= 0) return false;
    done += size;
  }
  return true;
}

template <typename Message>
std::optional<Message> receive_packed(int socket) {
  std::vector<Fd> fds;
  std::string bytes(4, '\0');
  if (!receive_exactly(socket, bytes, fds) || Cursor(bytes).number(4) > kLargestMessage) return std::nullopt;
  bytes.resize(Cursor(bytes).number(4));
  if (!receive_exactly(socket, bytes, fds)) return std::nullopt;
  Unpacker unpacker{Cursor(bytes), std::move(fds)};
  Message message;
  unpacker(message);
  if (!unpacker.in.ok() || !unpacker.in.empty()) return std::nullopt;
  return message;
}

}  // namespace

std::string pack_policy(Policy policy) {
  Packer packer;
  packer(policy);
  return std::move(packer.bytes);
}

Policy unpack_policy(std::string_view packed) {
  Policy policy;
  Unpacker{Cursor(packed)}(policy);
  return policy;
}

void send_message(int socket, Order& order) { send_packed(socket, order); }
void send_message(int socket, Receipt& receipt) { send_packed(socket, receipt); }
std::optional<Order> receive_order(int socket) { return receive_packed<Order>(socket); }
std::optional<Receipt> receive_receipt(int socket) { return receive_packed<Receipt>(socket); }

}  // namespace ng
