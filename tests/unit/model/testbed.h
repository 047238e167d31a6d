#pragma once

// A real gate's surroundings, on the real kernel, in one thread:
//
//    sandbox's namespace         gate's namespace          this process's namespace, with no route out
//   Testbed::connect() ──veth── Testbed::gate_sockets()    the origins, on kAddresses; upstream DNS; a web proxy
//
// The clock stands still but for pass().

#include <functional>
#include <list>
#include <stdexcept>

#include "common/clock.h"
#include "common/loop.h"
#include "common/name.h"
#include "common/ports.h"
#include "common/veth.h"
#include "tests/unit/model/model.h"

namespace ng::model {

struct Disagreement : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline void insist(bool holds, const std::string& otherwise) {
  if (!holds) throw Disagreement(otherwise);
}

class Testbed {
 public:
  using Zone = std::function<std::vector<Address>(const Name&)>;

  // Moves the process, which must have one thread, into namespaces of its own for good. Throws Error.
  Testbed();

  GateSockets gate_sockets() const;
  Endpoint upstream() const;
  Endpoint web_proxy() const;  // which is the origin too
  // A non-blocking socket of the sandbox's.
  Fd connect(const Address& address, Port port) const;

  // Has the origins at one of kAddresses refuse new connections, or take them again.
  void set_dead(const Address& address, bool dead) const;

  static void pass(Duration time);
  void await_packets() const;
  // Has the origins and upstream take what has reached them, and answer it. False if there was nothing.
  bool serve(const Zone& zone);
  // Runs the gate and the servers until neither has anything left to do.
  void settle(Loop& loop, const Zone& zone);
  // All that the origins got on the connection that carried `marker`, or in the datagrams that did.
  std::string delivered(std::string_view marker) const;
  void forget();

  // A ClientHello that has `marker` in its random bytes.
  static std::string client_hello(const Name& name, std::string_view marker);

 private:
  struct Connection {
    Fd socket;
    std::string bytes;
    size_t answered = 0;  // of those
  };

  bool answer_query(const Zone& zone) const;

  Fd home_;
  Fd gate_;
  Fd sandbox_;
  Fd barrier_;
  Fd upstream_;
  Fd udp_origin_;
  std::vector<Fd> tcp_origins_;
  std::list<Connection> connections_;
  std::vector<std::string> datagrams_;
};

// What the client says first, with the marker in it.
std::string first_message(const Attempt& attempt, const std::string& marker);

// Appends what a non-blocking socket has to `bytes`. False once it is closed or reset.
bool receive_into(const Fd& socket, std::string& bytes);

}  // namespace ng::model
