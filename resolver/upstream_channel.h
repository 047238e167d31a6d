#pragma once

#define CARES_NO_DEPRECATED  // c-ares 1.18 has none of the newer functions
#include <ares.h>

#include <functional>
#include <map>
#include <string>

#include "common/address.h"
#include "common/fd.h"
#include "common/loop.h"
#include "common/ports.h"
#include "resolver/reply_tap.h"

namespace ng {

// A c-ares channel to one server, which sends each query once and matches replies to queries.
//
// c-ares keeps one source port for as long as a channel is busy, and a sandbox could keep it busy. So channels are
// short-lived, which leaves a forger the port to guess as well as the id.
class UpstreamChannel {
 public:
  struct Outcome {
    std::string reply;  // as it came; empty if the socket failed
    bool crowded_out;   // the server answered others meanwhile
  };
  // Called once, perhaps before send() returns, and at the latest when the channel is destroyed.
  using Callback = std::function<void(Outcome)>;

  UpstreamChannel(Loop& loop, const Endpoint& server, Protocol protocol);

  bool takes_queries(const Endpoint& server, Protocol protocol) const;
  bool finished() const;
  void send(std::string_view query, Callback callback);

 private:
  struct Asked;

  bool spent() const;
  void process(int readable, int writable);
  static int open_socket(int domain, int type, int protocol, void* self);
  static ssize_t receive(int fd, void* into, size_t size, int flags, sockaddr* from, socklen_t* from_size, void* self);
  static void on_socket(void* self, int fd, int readable, int writable);
  static void on_reply(void* context, int status, int timeouts, unsigned char* reply, int size);

  Loop& loop_;
  Endpoint server_;
  Protocol protocol_;
  Time opened_;
  size_t sent_ = 0;
  size_t answered_ = 0;
  size_t pending_ = 0;
  bool may_have_more_ = false;  // datagrams
  ReplyTap tap_;
  std::map<int, Watch> watches_;
  Owned<ares_channeldata, ares_destroy> channel_;  // last: destroying it calls back
};

}  // namespace ng
