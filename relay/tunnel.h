#pragma once

#include <string>

#include "relay/connection.h"

namespace ng {

// Asks a web proxy for a tunnel, and reads no byte beyond its answer: those are the server's.
class TunnelRequest {
 public:
  // With no request, it only waits for any TLS handshake.
  explicit TunnelRequest(std::string request) : asks_(!request.empty()), unsent_(std::move(request)) {}

  // False while it has to wait for the socket.
  bool advance(Connection& proxy);

  int status() const { return status_; }                   // zero if there is no answer
  const std::string& failure() const { return failure_; }  // and why not
  std::string field(std::string_view lower_case) const;    // all its values, in lower case, as a list

 private:
  bool fail(const Connection& proxy, ssize_t result);

  bool asks_;
  std::string unsent_;
  std::string head_;
  size_t heard_ = 0;  // bytes, with those of interim answers
  int status_ = 0;
  std::string failure_;
};

}  // namespace ng
