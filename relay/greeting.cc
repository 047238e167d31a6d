#include "relay/greeting.h"

#include "common/socket.h"
#include "relay/client_hello.h"
#include "relay/splice.h"

namespace ng {
namespace {

// Handing the flow on replaces its carrier, and so destroys the greeting: every such call is the last thing done.
class Greeting final : public Carrier {
 public:
  Greeting(Passage& passage, Fd client, Opening opening, Pipes& pipes, Inspector& proxy)
      : passage_(passage),
        pipes_(pipes),
        proxy_(proxy),
        opening_(opening),
        client_(std::move(client)),
        deadline_(passage.loop(), [this] { go_without_name(Reason::kTooSlow); }) {}

  void start() {
    if (!opening_.tls && !opening_.http) return admit_by_address();
    // Where the address alone will do, the server may be the one to speak first.
    opening_.open ? deadline_.after(bound::kServerFirstWait) : deadline_.after(bound::kGreetingWait);
    read();
  }

 private:
  void read() {
    std::array<char, 16 << 10> chunk;
    const ssize_t size = recv(client_.get(), chunk.data(), chunk.size(), 0);
    if (size < 0 && would_block()) return wait();
    if (size <= 0) {
      if (bytes_.empty() && !opening_.open) return passage_.end();
      return go_without_name(Reason::kBadClientHello);
    }
    bytes_.append(chunk.data(), size);
    const ClientHello hello = read_client_hello(bytes_);
    if (!hello.complete) return wait();
    if (hello.reason == Reason::kAllowed) return admit_by_name(hello.name);
    if (hello.reason == Reason::kNotTls && opening_.http && !opening_.open) return intercept(&Inspector::read_http);
    go_without_name(hello.reason, hello.shown);
  }

  void wait() {
    if (watch_) return;
    watch_.emplace(passage_.loop(), client_.get(), EPOLLIN, [this](uint32_t) { passage_.attempt([this] { read(); }); });
  }

  void stop_reading() {
    watch_.reset();
    deadline_.cancel();
  }

  void go_without_name(Reason reason, std::string shown = "") {
    const bool nameless_tls = opening_.guarded && !bytes_.empty() && may_open_tls(bytes_.front());
    if (opening_.open && !nameless_tls) return admit_by_address();
    passage_.record({.layer = opening_.tls ? Layer::kTls : Layer::kHttp,
                     .reason = opening_.tls || reason == Reason::kTooSlow ? reason : Reason::kBadRequest,
                     .name = std::move(shown)});
    refuse(reason, reason != Reason::kNotTls && !bytes_.empty());
  }

  void admit_by_address() {
    stop_reading();
    passage_.ask({}, Layer::kPacket, [this](Admission admission) {
      const Reason reason = passage_.take(std::move(admission), Layer::kPacket);
      if (reason != Reason::kAllowed) return refuse(reason, false);
      const bool refuses_tls = opening_.guarded && bytes_.empty();
      splice_through(passage_, pipes_, std::move(client_), std::move(bytes_), refuses_tls);
    });
  }

  void admit_by_name(const Name& name) {
    stop_reading();
    passage_.ask(name, Layer::kTls, [this](Admission admission) {
      if (opening_.open && !opening_.guarded && !admission.verdict.allowed() &&
          admission.verdict.reason != Reason::kDenied) {
        return admit_by_address();
      }
      const Reason reason = passage_.take(std::move(admission), Layer::kTls);
      if (reason != Reason::kAllowed) return refuse(reason, true);
      if (passage_.verdict().limits_requests() ||
          !passage_.matcher().secrets_for(passage_.name(), passage_.port()).empty()) {
        return intercept(&Inspector::terminate_tls);
      }
      splice_through(passage_, pipes_, std::move(client_), std::move(bytes_));
    });
  }

  void intercept(decltype(&Inspector::read_http) how) {
    stop_reading();
    Passage& passage = passage_;
    passage.intercepted = true;
    passage.carrier = (proxy_.*how)(passage, std::move(client_), std::move(bytes_));
  }

  void refuse(Reason reason, bool speaks_tls) {
    stop_reading();
    if (speaks_tls) {
      const std::string alert = tls_alert(reason);
      send(client_.get(), alert.data(), alert.size(), MSG_NOSIGNAL);
    } else {
      abort_connection(client_.get());
    }
    passage_.end();
  }

  Passage& passage_;
  Pipes& pipes_;
  Inspector& proxy_;
  Opening opening_;
  Fd client_;
  std::optional<Watch> watch_;
  Timer deadline_;
  std::string bytes_;
};

}  // namespace

void greet(Passage& passage, Fd client, Opening opening, Pipes& pipes, Inspector& proxy) {
  auto greeting = std::make_unique<Greeting>(passage, std::move(client), opening, pipes, proxy);
  Greeting& started = *greeting;
  passage.carrier = std::move(greeting);
  passage.attempt([&] { started.start(); });
}

void splice_through(Passage& passage, Pipes& pipes, Fd client, std::string greeting, bool refuses_tls) {
  if (Fd origin = passage.dial()) {
    passage.carrier =
        splice_sockets(passage, pipes, std::move(client), std::move(origin), std::move(greeting), refuses_tls);
  } else {
    abort_connection(client.get());
    passage.end();
  }
}

}  // namespace ng
