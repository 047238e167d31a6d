#include "relay/connection.h"

#include <openssl/err.h>
#include <sys/socket.h>

#include "common/error.h"
#include "relay/tcp_socket.h"

namespace ng {

void Connection::start_tls(Owned<SSL, SSL_free> client) {
  tls_ = std::move(client);
  if (SSL_set_fd(tls_.get(), get()) != 1) throw Error("cannot set up TLS to the upstream proxy");
  SSL_set_mode(tls_.get(), SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
  SSL_set_options(tls_.get(), SSL_OP_IGNORE_UNEXPECTED_EOF);  // proxies end a tunnel with no close_notify
}

const char* Connection::certificate_flaw() const {
  const long result = tls_ ? SSL_get_verify_result(tls_.get()) : X509_V_OK;
  return result == X509_V_OK ? nullptr : X509_verify_cert_error_string(result);
}

ssize_t Connection::shake_hands() {
  ERR_clear_error();
  errno = 0;
  const int result = tls_ ? SSL_do_handshake(tls_.get()) : 1;
  return result == 1 ? 0 : tls_failure(result);
}

ssize_t Connection::tls_failure(int result) const {
  const int error = SSL_get_error(tls_.get(), result);
  if (error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE) {
    errno = EAGAIN;
  } else if (error != SSL_ERROR_SYSCALL || errno == 0) {
    errno = error == SSL_ERROR_ZERO_RETURN ? EPIPE : EPROTO;
  }
  return -1;
}

ssize_t Connection::receive(char* into, size_t most, int flags) {
  if (!tls_) return recv(get(), into, most, flags);
  size_t size = 0;
  ERR_clear_error();
  errno = 0;
  if (((flags & MSG_PEEK) != 0 ? SSL_peek_ex : SSL_read_ex)(tls_.get(), into, most, &size) == 1)
    return static_cast<ssize_t>(size);
  return SSL_get_error(tls_.get(), 0) == SSL_ERROR_ZERO_RETURN ? 0 : tls_failure();
}

ssize_t Connection::send(std::string_view bytes, int flags) {
  if (!tls_) return ::send(get(), bytes.data(), bytes.size(), flags | MSG_NOSIGNAL);
  ERR_clear_error();
  errno = 0;
  size_t total = 0;
  for (size_t size = 0; total < bytes.size(); total += size) {
    if (SSL_write_ex(tls_.get(), &bytes[total], bytes.size() - total, &size) != 1) break;
  }
  return total > 0 ? static_cast<ssize_t>(total) : tls_failure();
}

void Connection::end() {
  if (tls_) SSL_shutdown(tls_.get());
  end_stream(get());
}

}  // namespace ng
