#pragma once

#include <list>
#include <optional>

#include "proxy/exchange.h"
#include "proxy/transport.h"

namespace ng {

class OriginTrust;

// One connection from a sandbox, and the connection to the origin that serves it, dialled when a request has passed.
//
//   client ── Transport ── Codec ── Exchange ── Codec ── Transport ── origin
//
// Each part takes what it has room for; every event runs them all until none gets any further.
class Session : public Carrier {
 public:
  // What the sessions of one gate have in common.
  struct Shared {
    OriginTrust& trust;
    std::vector<HeldSecret> secrets;
    size_t buffered = 0;
  };

  Session(Shared& shared, Flow& flow, Fd client, Ssl tls, std::string first_bytes);
  ~Session() override;
  bool sending() const override;
  void revise() override;

 private:
  enum class Wait : uint8_t { kNothing, kHead, kOrigin, kNextRequest, kLastResponse, kGoodbye, kEnded };

  void pump();
  bool step();
  bool read_client();
  bool advance_exchanges();
  bool reach_origin();
  bool open_stream(Exchange& exchange);
  void dial(bool websocket);
  void fail_unopened(const Refusal& refusal);
  bool talk_to_origin();
  void drop_origin();
  bool tunnel();
  bool upgraded() const;
  bool closing() const;
  bool mid_response() const { return client_codec_ && client_codec_->mid_response(); }

  void account();
  Wait waiting_for() const;
  void wait(bool moved);
  void on_deadline();
  void end();

  Shared& shared_;
  Flow& flow_;
  Exchange::Context context_;
  Transport client_;
  std::optional<Transport> origin_;
  std::unique_ptr<Codec> client_codec_;
  std::unique_ptr<Codec> origin_codec_;
  std::list<Exchange> exchanges_;
  size_t buffered_ = 0;
  Wait wait_ = Wait::kNothing;
  bool pumping_ = false;
  std::optional<Time> origin_due_;  // when requests stop waiting for an origin that takes no more
  Timer deadline_;
  Timer resume_;
};

}  // namespace ng
