#pragma once

#include <variant>

#include "common/cable.h"
#include "common/host.h"
#include "gate/reporter.h"
#include "policies/policy.h"
#include "proxy/setup.h"

namespace ng {

// A compiled policy as it travels. Gates whose policies pack to the same bytes share one index.
std::string pack_policy(Policy policy);
Policy unpack_policy(std::string_view packed);

// What one sandbox may do.
struct Rules {
  std::string policy;  // from pack_policy()
  std::string phase;
  std::vector<Grant> grants;
};

// All that a launcher can say to a worker. Each order gets one Receipt, in turn.
namespace order {

struct SetOutputs {
  Fd log;  // non-blocking pipes, or none
  Fd notices;
  bool terminal = false;
  bool colour = false;
};

struct SetHost {
  Host host;
  std::vector<Endpoint> upstreams;
};

struct SetRoots {
  std::string pem;
};

struct Open {
  std::string id;
  Rules rules;
  std::vector<Address> egress;
  GateSockets sockets;
  ProxySetup proxy;
  Fd pin_file;  // or none
};

struct Update {
  std::string id;
  Rules rules;
};

struct SetSecret {
  std::string id;
  SecretValue secret;
};

struct LogGrant {
  std::string id;
  std::string target;
  uint64_t seconds = 0;
};

// The receipt has pins and flows.
struct Inspect {
  std::string id;
};

// The receipt has counters.
struct Count {};

struct Close {
  std::string id;
};

// Closes every gate, flushes the outputs, and exits. If it names a gate, as at the end of a run, what that sandbox sent
// last gets out first, and the receipt has its totals.
struct Finish {
  std::string id;
};

}  // namespace order

using Order =
    std::variant<order::SetOutputs, order::SetHost, order::SetRoots, order::Open, order::Update, order::SetSecret,
                 order::LogGrant, order::Inspect, order::Count, order::Close, order::Finish>;

struct Receipt {
  std::string error;  // empty on success
  Totals totals;
  std::vector<LivePin> pins;
  std::vector<LiveFlow> flows;
  Counters counters;
};

// Blocking, on a stream socket. Sending throws Error; receiving gives none once the other side has gone.
void send_message(int socket, Order& order);
void send_message(int socket, Receipt& receipt);
std::optional<Order> receive_order(int socket);
std::optional<Receipt> receive_receipt(int socket);

}  // namespace ng
