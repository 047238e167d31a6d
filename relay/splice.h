#pragma once

#include <optional>
#include <string>

#include "relay/pipes.h"
#include "relay/tracked_flow.h"

namespace ng {

// A TCP socket, and what epoll has said of it.
class SpliceEnd {
 public:
  SpliceEnd(Loop& loop, Fd fd, std::function<void()> on_ready);
  // Calls `on_ready` in the next turn if the socket is ready for anything.
  void look_again();
  Fd give_up();

  Fd socket;
  bool readable = false;
  bool writable = false;
  bool broken = false;  // it has an error to report
  bool deaf = false;    // a call on it has failed
  bool ended = false;   // it has sent all that it will
  bool urgent = false;  // it has sent an urgent byte, which splice() never gets past and recv() skips

 private:
  std::function<void()> on_ready_;
  std::optional<Watch> watch_;
};

// Joins two TCP sockets without reading what passes: half-close, back-pressure and resets carry over. The origin's
// bytes pass from the start. The client's pass only by send(), until release().
class Splice {
 public:
  // `origin` may still be connecting. Call pump() when `client` is ready.
  Splice(TrackedFlow& flow, Pipes& pipes, SpliceEnd& client, Fd origin);
  Splice(const Splice&) = delete;
  ~Splice();

  void send(std::string_view bytes);
  void release() { released_ = true; }
  // Moves what can move, and ends the flow if it is over.
  void pump();
  // Leaves the client as it is. Returns the origin's socket if nothing has happened on it. Call nothing after this.
  Fd withdraw();

  bool connected() const { return connected_; }
  bool sending() const { return !out_.done; }

 private:
  struct Direction {
    SpliceEnd& from;
    SpliceEnd& to;
    std::optional<Pipes::Pipe> pipe;
    size_t held = 0;  // in the pipe
    bool done = false;
  };

  void dial_failed(int error);
  bool send_queued();
  bool count(const Direction& direction, size_t bytes);
  void release_pipe(Direction& direction);
  bool pump(Direction& direction);
  bool finish(Direction& direction) const;
  bool fill(Direction& direction);
  static bool drain(Direction& direction);
  bool copy(Direction& direction);

  TrackedFlow& flow_;
  Pipes& pipes_;
  SpliceEnd& client_;
  SpliceEnd origin_;
  Direction out_{client_, origin_};
  Direction in_{origin_, client_};
  std::string queued_;    // by send()
  size_t uncounted_ = 0;  // of those
  size_t prepaid_ = 0;    // counted by copy(), and still in the client's socket
  Timer dial_deadline_;
  bool connected_ = false;
  bool released_ = false;
  bool used_ = false;
};

// Makes the closing of a socket a reset.
void abort_connection(int socket);

}  // namespace ng
