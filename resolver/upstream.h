#pragma once

#include <functional>
#include <list>
#include <map>
#include <string>
#include <vector>

#include "common/address.h"
#include "common/loop.h"
#include "common/name.h"
#include "common/ports.h"
#include "resolver/upstream_channel.h"

namespace ng {

// The resolvers that a worker's gates ask: retries, failover, and TCP for truncated replies. c-ares has these too, but
// its newer versions close the socket of a query that they send again, and so lose a slow server's reply.
class Upstream {
 public:
  // Either a reply whose id and question match, or a failure in words.
  using Callback = std::function<void(std::string_view reply, std::string_view failure)>;

  explicit Upstream(Loop& loop);

  // False if they are the same as before.
  bool set_servers(std::vector<Endpoint> servers);
  // Calls back once, and never before it returns.
  void ask(const Name& name, uint16_t type, Callback callback);

 private:
  struct Request {
    Name name;
    uint16_t type;
    Callback callback;
    Time deadline;
    size_t first_server;
    Protocol protocol = Protocol::kUdp;
    bool met_silence = false;
    size_t tries = 0;
    size_t waiting = 0;  // tries that may still be answered
    Time retry_at;
  };
  struct Result {
    uint64_t key;
    size_t server;
    UpstreamChannel::Outcome outcome;
    bool short_of_descriptors;
  };

  UpstreamChannel& channel_for(const Endpoint& server, Protocol protocol);
  uint16_t random_id();
  void start(Request request);
  void send(uint64_t key, Request& request);
  bool has_tries_left(const Request& request) const;
  void finish(uint64_t key, std::string_view reply, std::string_view failure);
  void tick();
  void deliver();
  void on_result(const Result& result, Request& request);

  Loop& loop_;
  std::vector<Endpoint> servers_;
  size_t first_server_ = 0;  // after silence from those before it, for a while
  Time first_server_until_;
  std::string entropy_;
  uint64_t next_key_ = 0;
  std::map<uint64_t, Request> requests_;
  std::vector<Result> results_;
  Timer ticker_;
  Timer delivery_;
  std::list<UpstreamChannel> channels_;  // the newest first
};

}  // namespace ng
