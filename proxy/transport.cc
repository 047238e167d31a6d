#include "proxy/transport.h"

#include <netinet/tcp.h>
#include <openssl/err.h>

#include <array>
#include <cstring>

#include "common/socket.h"
#include "relay/splice.h"

namespace ng {

Transport::Transport(Loop& loop, Fd socket, Ssl tls, std::string first_bytes, std::function<void()> on_ready)
    : socket_(std::move(socket)),
      tls_(std::move(tls)),
      watch_(loop, socket_.get(), EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET,
             [this, on_ready = std::move(on_ready)](uint32_t events) {
               note_events(events);
               on_ready();
             }) {
  set_option(socket_.get(), IPPROTO_TCP, TCP_NODELAY, 1);
  (tls_ ? first_bytes_ : in) = Buffer(std::move(first_bytes));
  if (tls_) {
    BIO* bio = make_bio(this);
    SSL_set_bio(tls_.get(), bio, bio);
    SSL_set_msg_callback(tls_.get(), on_tls_message);
    SSL_set_msg_callback_arg(tls_.get(), this);
  }
}

// An origin is owed a close_notify (RFC 9112, 9.8), if the socket takes it at once.
Transport::~Transport() {
  if (!tls_ || SSL_is_server(tls_.get()) || !flushed()) return;
  shut();
  send();
}

void Transport::abort() { abort_connection(socket_.get()); }

// One call of OpenSSL goes on for as long as a peer supplies messages that hold no data, and the worker with it.
void Transport::on_tls_message(int sent, int, int type, const void*, size_t, SSL*, void* transport) {
  Transport& self = *static_cast<Transport*>(transport);
  if (sent != 0 || type != SSL3_RT_HANDSHAKE || self.tls_messages_.take(Clock::now())) return;
  self.socket_input_ = Input::kFailed;
  self.failure_ = {
      .layer = Layer::kTls, .reason = Reason::kConnectionLimit, .detail = "too many TLS handshake messages"};
}

BIO* Transport::make_bio(Transport* transport) {
  static const BIO_METHOD* const kMethod = [] {
    BIO_METHOD* method = checked(BIO_meth_new(BIO_TYPE_SOURCE_SINK, "transport"));
    BIO_meth_set_read_ex(method, [](BIO* bio, char* into, size_t most, size_t* size) {
      Transport& self = *static_cast<Transport*>(BIO_get_data(bio));
      *size = self.first_bytes_.view().copy(into, most);
      self.first_bytes_.drop(*size);
      if (*size == 0) *size = self.read_socket(into, most);
      BIO_clear_retry_flags(bio);
      if (*size == 0) BIO_set_retry_read(bio);
      return *size > 0 ? 1 : 0;
    });
    BIO_meth_set_write_ex(method, [](BIO* bio, const char* bytes, size_t size, size_t* written) {
      static_cast<Transport*>(BIO_get_data(bio))->encrypted_ << std::string_view(bytes, *written = size);
      return 1;
    });
    BIO_meth_set_ctrl(method, [](BIO*, int command, long, void*) { return command == BIO_CTRL_FLUSH ? 1L : 0L; });
    return method;
  }();
  BIO* bio = checked(BIO_new(kMethod));
  BIO_set_data(bio, transport);
  BIO_set_init(bio, 1);
  return bio;
}

void Transport::note_events(uint32_t events) {
  hung_up_ |= (events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0;
  readable_ |= hung_up_ || (events & EPOLLIN) != 0;
  writable_ |= (events & (EPOLLOUT | EPOLLHUP | EPOLLERR)) != 0;
  write_failed_ |= (events & EPOLLERR) != 0;
  connected_ |= writable_ && !write_failed_;
  established_ |= connected_ && !tls_;
}

size_t Transport::read_socket(char* into, size_t most) {
  if (!readable_ || socket_input_ != Input::kOpen) return 0;
  const ssize_t size = recv(socket_.get(), into, most, 0);
  // A short read has emptied the socket, and whatever comes next makes a new edge. An end already signalled does not.
  readable_ = size == static_cast<ssize_t>(most) || (size > 0 && hung_up_);
  if (size > 0) return size;
  if (size == 0) {
    socket_input_ = write_failed_ ? Input::kFailed : Input::kEnded;
  } else if (!would_block()) {
    socket_input_ = Input::kFailed;
    if (!connected_) failure_ = {.reason = Reason::kDialFailed, .detail = std::strerror(errno)};
  }
  return 0;
}

bool Transport::write_socket(Buffer& bytes) {
  if (bytes.empty() || !(writable_ || write_failed_)) return false;
  const ssize_t size = write_failed_ ? -1 : ::send(socket_.get(), bytes.view().begin(), bytes.size(), MSG_NOSIGNAL);
  writable_ = size == static_cast<ssize_t>(bytes.size());
  if (size < 0 && !write_failed_ && would_block()) return false;
  write_failed_ = size < 0;
  bytes.drop(write_failed_ ? bytes.size() : size);
  return true;
}

void Transport::explain_handshake() {
  const char* cause = ERR_reason_error_string(ERR_peek_error());
  failure_ = {.layer = Layer::kTls, .reason = Reason::kDialFailed, .detail = cause ? cause : "TLS failed"};
  if (SSL_is_server(tls_.get())) {
    const OSSL_HANDSHAKE_STATE state = SSL_get_state(tls_.get());
    const bool saw_certificate = state != TLS_ST_BEFORE && state != TLS_ST_SR_CLNT_HELLO;
    failure_->reason = saw_certificate ? Reason::kUntrustedByClient : Reason::kBadClientHello;
  } else if (const long result = SSL_get_verify_result(tls_.get()); result != X509_V_OK) {
    failure_->reason = Reason::kBadCertificate;
    failure_->detail = X509_verify_cert_error_string(result);
  }
}

bool Transport::shake_hands() {
  ERR_clear_error();
  const int result = SSL_do_handshake(tls_.get());
  established_ = result == 1;
  if (established_) return true;
  if (SSL_get_error(tls_.get(), result) != SSL_ERROR_WANT_READ) {
    explain_handshake();
  } else if (socket_input_ == Input::kOpen) {
    return false;
  }
  input_ = Input::kFailed;
  return true;
}

size_t Transport::read_tls(char* into, size_t most) {
  if (!readable_ && first_bytes_.empty() && socket_input_ == Input::kOpen && !SSL_has_pending(tls_.get())) return 0;
  size_t size = 0;
  ERR_clear_error();  // or another connection's error would be taken for this one's
  if (SSL_read_ex(tls_.get(), into, most, &size) == 1) return size;
  const int error = SSL_get_error(tls_.get(), 0);
  if (error != SSL_ERROR_WANT_READ) {
    input_ = error == SSL_ERROR_ZERO_RETURN ? Input::kEnded : Input::kFailed;
    tls_over_ |= input_ == Input::kFailed;
  } else if (socket_input_ != Input::kOpen) {
    // Anyone on the path can end TCP, so that completes no response (RFC 9112, 9.8). A request always has framing.
    input_ = SSL_is_server(tls_.get()) ? socket_input_ : Input::kFailed;
  }
  return 0;
}

bool Transport::receive() {
  if (input_ != Input::kOpen || !(connected_ || hung_up_)) return false;
  if (tls_ && !established_) return shake_hands();
  thread_local std::array<char, bound::kProxyStepBytes> scratch;
  const size_t before = in.size();
  // Reading TLS can queue replies, so a peer that never reads them is not read either.
  for (int i = 0; i < bound::kWorkPerTurn && !in.full() && encrypted_.size() < 8 * bound::kProxyStepBytes; ++i) {
    const size_t size = tls_ ? read_tls(scratch.data(), scratch.size()) : read_socket(scratch.data(), scratch.size());
    if (!tls_) input_ = socket_input_;
    if (size == 0) break;
    in << std::string_view(scratch.data(), size);
  }
  return in.size() != before || input_ != Input::kOpen;
}

bool Transport::send() {
  bool moved = false;
  if (tls_ && established_ && !out.empty() && !encrypted_.full()) {
    size_t size = std::min(out.size(), 2 * bound::kProxyStepBytes);
    if (tls_over_ || SSL_write_ex(tls_.get(), out.view().begin(), size, &size) != 1) {
      write_failed_ = tls_over_ = true;
      size = out.size();
    }
    out.drop(size);
    moved = true;
  }
  if (tls_ && established_ && shutting_ && out.empty() && !std::exchange(tls_over_, true)) {
    SSL_shutdown(tls_.get());
  }
  moved |= write_socket(tls_ ? encrypted_ : out);
  if (shutting_ && flushed() && !std::exchange(shut_, true)) shutdown(socket_.get(), SHUT_WR);
  return moved;
}

bool Transport::speaks_http2() const {
  const unsigned char* name = nullptr;
  unsigned size = 0;
  if (tls_) SSL_get0_alpn_selected(tls_.get(), &name, &size);
  return size == 2 && std::memcmp(name, "h2", 2) == 0;
}

void Transport::shrink() {
  for (Buffer* buffer : {&in, &out, &encrypted_, &first_bytes_}) buffer->shrink();
}

}  // namespace ng
