#pragma once

#include <optional>
#include <string>

#include "relay/pipes.h"
#include "relay/tracked_flow.h"

namespace ng {

// A TCP socket, and what epoll has said of it.
class SpliceEnd {
 public:
  SpliceEnd(Loop& loop, Connection connection, std::function<void()> on_ready);
  void adopt(Connection connection);  // if it was made with none
  // Calls `on_ready` in the next turn if the socket is ready for anything.
  void look_again();
  Connection give_up();
  void note_error();  // from errno, after a call that failed for good

  Connection socket;
  bool readable = false;
  bool writable = false;
  bool broken = false;  // it takes no more, and sends none beyond what has come
  int error = 0;        // of the first call that failed
  bool ended = false;   // it has sent all that it will
  bool urgent = false;  // it has sent an urgent byte, which splice() never gets past

 private:
  Loop& loop_;
  std::function<void()> on_ready_;
  std::optional<Watch> watch_;
};

// Joins two TCP sockets without reading what passes: half-close, back-pressure and resets carry over, the last after
// all that came before them. The origin's bytes pass from the start.
// The client's pass only by send(), until release().
class Splice {
 public:
  // `origin` is dialled if it is empty. Call pump() when `client` is ready.
  Splice(TrackedFlow& flow, Pipes& pipes, SpliceEnd& client, Fd origin);
  Splice(const Splice&) = delete;
  ~Splice();

  void send(std::string_view bytes);
  void release() { released_ = true; }
  // Moves what can move, and ends the flow if it is over.
  void pump();
  // Leaves the client as it is. Returns the origin's socket if nothing has happened on it. Call nothing after this.
  Connection withdraw();

  const Connection& origin() const { return origin_.socket; }
  bool sending() const;

  std::function<void()> on_tunnel_refused;  // by the upstream proxy, in place of ending the flow. It may destroy this

 private:
  struct Direction {
    SpliceEnd& from;
    SpliceEnd& to;
    std::optional<Pipes::Pipe> pipe;
    size_t held = 0;    // in the pipe
    bool done = false;  // nothing more comes

    bool over() const { return done || to.broken; }
  };

  void wind_down();
  bool send_queued();
  bool count(const Direction& direction, size_t bytes);
  void release_pipe(Direction& direction);
  bool pump(Direction& direction);
  static void finish(Direction& direction, ssize_t result);
  bool fill(Direction& direction);
  static void drain(Direction& direction);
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
  std::unique_ptr<Dial> dial_;
  bool released_ = false;
  bool used_ = false;
};

}  // namespace ng
