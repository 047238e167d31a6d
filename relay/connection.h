#pragma once

#include <openssl/ssl.h>

#include <string_view>

#include "common/fd.h"

namespace ng {

// A connected TCP socket that does not block. To an https:// proxy it has TLS, which its users do not see: the calls
// answer as recv() and send() do, with errno.
class Connection {
 public:
  Connection() = default;
  Connection(Fd socket) : socket_(std::move(socket)) {}  // NOLINT(google-explicit-constructor): most have no more

  int get() const { return socket_.get(); }
  explicit operator bool() const { return static_cast<bool>(socket_); }
  // If not, bytes can wait here that epoll knows nothing of, until receive() would block.
  bool is_bare() const { return !tls_; }
  Fd take_socket() { return std::move(socket_); }

  void start_tls(Owned<SSL, SSL_free> client);
  ssize_t shake_hands();
  const char* certificate_flaw() const;  // or null

  ssize_t receive(char* into, size_t most, int flags = 0);
  // What was not taken must be offered again, with whatever follows it.
  ssize_t send(std::string_view bytes, int flags = 0);
  void end();  // our direction, in good order

 private:
  ssize_t tls_failure(int result = 0) const;

  Fd socket_;
  Owned<SSL, SSL_free> tls_;
};

}  // namespace ng
