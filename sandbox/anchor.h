#pragma once

#include <sys/socket.h>

#include <list>
#include <string>

#include "common/loop.h"
#include "sandbox/doors.h"
#include "sandbox/programs/anchor_call.h"

namespace ng {

// The launcher's side of programs/anchor.cc, through which it gates a network namespace that it may not enter.
// All of it throws Error.
class Anchor {
 public:
  static constexpr const char* kProgram = "anchor";

  // Puts the program into the folder, and listens there.
  explicit Anchor(const std::string& folder);

  // Once an engine has started the program, in that folder. False if it does not call.
  bool accept();
  int fd() const { return connection_.get(); }  // between calls, readable once the anchor has ended

  Fd open(const std::string& path) const;  // as the anchor sees it
  bool can_open(int domain) const { return static_cast<bool>(opener()(domain, SOCK_STREAM, 0)); }  // a socket

  // Makes a gate and joins the anchor's namespace to it. The process must have one thread.
  GateSockets make_gate(const std::vector<PortPair>& publish, const std::vector<PortPair>& host_ports);
  uint64_t network() const;  // the inode of that namespace
  void serve_published(Loop& loop);

 private:
  struct Answer {
    int result;
    Fd opened;
  };
  Answer call(AnchorCall request, std::string_view bytes = {},
              const std::vector<int>& fds = {}) const;  // throws nothing
  SocketOpener opener() const;

  Fd folder_;
  Fd listener_;
  Fd connection_;
  Fd gate_;
  Fd network_;
  std::vector<GateSockets::Door> published_;
  Fd to_worker_;
  std::list<Watch> watches_;
};

}  // namespace ng
