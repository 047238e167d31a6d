#pragma once

#include <functional>
#include <string>

#include "common/event.h"
#include "common/loop.h"
#include "proxy/http/codec.h"
#include "proxy/tls/handles.h"

namespace ng {

// A socket, with or without TLS, as two queues of plain bytes. It makes no system call that it knows would block.
class Transport {
 public:
  // The socket may still be connecting. `first_bytes` were read from it already. The loop calls `on_ready`.
  Transport(Loop& loop, Fd socket, Ssl tls, std::string first_bytes, std::function<void()> on_ready);
  Transport(const Transport&) = delete;
  ~Transport();

  Buffer in;
  Buffer out;  // thrown away once the peer takes no more

  // Both say whether they got anywhere.
  bool receive();
  bool send();
  // Ends our direction once `out` has been sent.
  void shut() { shutting_ = true; }
  // Makes its closing a reset.
  void abort();

  bool established() const { return established_; }  // connected, and any handshake done
  bool speaks_http2() const;
  Input input() const { return input_; }
  bool write_failed() const { return write_failed_; }  // the peer takes no more
  bool flushed() const { return out.empty() && encrypted_.empty(); }
  bool unread() const { return readable_ || !in.empty(); }
  size_t memory_used() const { return in.memory_used() + out.memory_used() + encrypted_.memory_used(); }
  void shrink();

  // Why it failed, if there is something to say.
  const std::optional<Event>& failure() const { return failure_; }

 private:
  static BIO* make_bio(Transport* transport);
  static void on_tls_message(int sent, int version, int type, const void* bytes, size_t size, SSL* tls,
                             void* transport);
  void note_events(uint32_t events);
  size_t read_socket(char* into, size_t most);
  bool write_socket(Buffer& bytes);
  bool shake_hands();
  void explain_handshake();
  size_t read_tls(char* into, size_t most);

  Fd socket_;
  Ssl tls_;
  Buffer first_bytes_;  // under TLS, until OpenSSL has taken it
  Buffer encrypted_;    // TLS records that are still to be sent
  TokenBucket tls_messages_{bound::kTlsMessages, bound::kTlsMessages};
  Input socket_input_ = Input::kOpen;
  Input input_ = Input::kOpen;
  std::optional<Event> failure_;
  bool connected_ = false;
  bool established_ = false;
  bool readable_ = false;
  bool writable_ = false;
  bool hung_up_ = false;
  bool write_failed_ = false;
  bool shutting_ = false;
  bool tls_over_ = false;  // after our close_notify or a fatal error, OpenSSL must not be asked to write
  bool shut_ = false;
  Watch watch_;
};

}  // namespace ng
