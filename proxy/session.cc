#include "proxy/session.h"

#include <algorithm>

#include "common/error.h"
#include "proxy/tls/origin_trust.h"

namespace ng {

Session::Session(Shared& shared, Flow& flow, Fd client, Ssl tls, std::string first_bytes)
    : shared_(shared),
      flow_(flow),
      context_{flow, tls != nullptr, shared.secrets,
               [this] {
                 if (!pumping_) resume_.at_end_of_turn();
               }},
      client_(flow.loop(), std::move(client), std::move(tls), std::move(first_bytes), [this] { pump(); }),
      deadline_(flow.loop(), [this] { on_deadline(); }),
      resume_(flow.loop(), [this] { pump(); }) {
  wait(false);
}

Session::~Session() {
  shared_.buffered -= buffered_;
  if (mid_response() || !client_.flushed()) client_.abort();
}

void Session::pump() {
  constexpr int kStepsPerTurn = 16;
  if (wait_ == Wait::kEnded) return;
  pumping_ = true;
  int steps = 0;
  while (steps < kStepsPerTurn && step()) ++steps;
  pumping_ = false;
  if (steps == kStepsPerTurn) resume_.after(1ns);  // in the next turn, after the other flows

  const bool client_gone = client_.input() != Input::kOpen;
  if (client_.input() == Input::kFailed && client_.failure()) flow_.record(*client_.failure());
  if (client_.write_failed() || client_.input() == Input::kFailed) return end();
  if (closing() && (client_gone || mid_response()) && client_.flushed() && (!origin_ || origin_->flushed()))
    return end();
  wait(steps > 0);
  account();
}

bool Session::step() {
  bool moved = client_.receive();
  if (upgraded()) {
    moved |= tunnel();
  } else if (closing()) {
    // Closing a socket with unread bytes resets it, and the client could lose the last response.
    moved |= advance_exchanges();
    drop_origin();
    client_.in.clear();
    if (!mid_response()) client_.shut();
  } else if (client_.established()) {
    moved |= read_client();
    moved |= advance_exchanges();
    moved |= reach_origin();
    moved |= talk_to_origin();
    moved |= advance_exchanges();
    moved |= client_codec_->write(client_.out);
  }
  return client_.send() || moved;
}

bool Session::upgraded() const { return client_codec_ && client_codec_->state() == Codec::State::kUpgraded; }

bool Session::closing() const {
  if (upgraded()) return !origin_ || (origin_->input() != Input::kOpen && origin_->in.empty());
  return client_codec_ && client_codec_->state() == Codec::State::kClosed;
}

bool Session::read_client() {
  if (!client_codec_) client_codec_ = (client_.speaks_http2() ? make_http2 : make_http1)(Peer::kClient);
  const bool moved = client_codec_->read(client_.in, client_.input());
  while (auto stream = client_codec_->accept()) exchanges_.emplace_back(context_, std::move(stream));
  return moved;
}

bool Session::advance_exchanges() {
  bool moved = false;
  for (Exchange& exchange : exchanges_) moved |= exchange.advance();
  return exchanges_.remove_if(std::mem_fn(&Exchange::finished)) > 0 || moved;
}

bool Session::reach_origin() {
  bool moved = false;
  if (origin_ && !origin_codec_ && origin_->established()) {
    origin_codec_ = (origin_->speaks_http2() ? make_http2 : make_http1)(Peer::kOrigin);
    if (!origin_->speaks_http2()) client_codec_->limit_to_one_stream();
    moved = true;
  } else if (origin_ && !origin_codec_ && origin_->input() != Input::kOpen) {
    const Event event = origin_->failure().value_or(
        Event{.layer = Layer::kTls, .reason = Reason::kDialFailed, .detail = "the server closed the connection"});
    flow_.record(event);
    fail_unopened({event.reason, event.detail});
    drop_origin();
    moved = true;
  } else if (origin_codec_ && origin_codec_->state() == Codec::State::kClosed) {
    drop_origin();
    moved = true;
  }
  for (Exchange& exchange : exchanges_) {
    if (!exchange.unopened()) continue;
    if (!open_stream(exchange)) break;
    moved = true;
  }
  return moved;
}

// False if the exchange has to wait.
bool Session::open_stream(Exchange& exchange) {
  const std::shared_ptr<Stream>& stream = *exchange.unopened();
  const bool websocket = stream->out.heads.front().websocket;
  if (origin_codec_ && websocket && origin_->speaks_http2()) drop_origin();
  if (!origin_) {
    dial(websocket);
    return !origin_;
  }
  if (!origin_codec_) return false;
  if (origin_codec_->open(stream)) {
    exchange.opened();
    return true;
  }
  if (origin_codec_->state() != Codec::State::kDraining || !client_.speaks_http2()) return false;
  // A flow has but one origin. Its last streams usually end soon, and clients take a refused stream badly.
  if (!origin_due_) origin_due_ = flow_.loop().now() + bound::kRetireWait;
  if (flow_.loop().now() < *origin_due_) {
    resume_.by(*origin_due_);
    return false;
  }
  // But they may go on for hours: then the client needs a new flow.
  client_codec_->drain();
  exchange.refuse_stream();
  return true;
}

void Session::dial(bool websocket) {
  Fd socket = flow_.dial();
  if (!socket) return fail_unopened({Reason::kDialFailed});
  try {
    Ssl tls = context_.tls ? shared_.trust.connect_to(flow_.name(), !websocket) : nullptr;
    origin_.emplace(flow_.loop(), std::move(socket), std::move(tls), "", [this] { pump(); });
  } catch (const Error& error) {
    flow_.record({.layer = Layer::kHttp, .reason = Reason::kDialFailed, .detail = error.what()});
    fail_unopened({Reason::kDialFailed});
  }
}

void Session::fail_unopened(const Refusal& refusal) {
  for (Exchange& exchange : exchanges_) {
    if (exchange.unopened()) exchange.answer(refusal);
  }
}

bool Session::talk_to_origin() {
  if (!origin_) return false;
  const size_t received = origin_->in.size();
  bool moved = origin_->receive();
  if (origin_->in.size() > received) flow_.count_received(origin_->in.size() - received);
  if (origin_codec_) {
    const size_t counted = origin_->out.size();
    moved |= origin_codec_->write(origin_->out);
    if (origin_->out.size() > counted && !flow_.may_send(origin_->out.size() - counted)) {
      for (Exchange& exchange : exchanges_) exchange.answer({Reason::kUploadLimit});
      drop_origin();
      return true;
    }
    moved |= origin_codec_->read(origin_->in, origin_->input());
  }
  return origin_->send() || moved;
}

void Session::drop_origin() {
  origin_due_.reset();
  origin_codec_.reset();
  origin_.reset();
}

// After a 101. The exchange that asked for it stays, for its filter.
bool Session::tunnel() {
  if (!origin_) {
    client_.in.clear();
    client_.shut();
    return false;
  }
  const size_t received = origin_->in.size();
  bool moved = origin_->receive();
  flow_.count_received(origin_->in.size() - received);
  if (!origin_->in.empty() && !client_.out.full()) {
    exchanges_.front().filter().body(origin_->in, client_.out);
    moved = true;
  }
  if (!client_.in.empty() && !origin_->out.full()) {
    if (!flow_.may_send(client_.in.size())) {
      drop_origin();
      return true;
    }
    origin_->out.take(client_.in);
    moved = true;
  }
  if (client_.input() != Input::kOpen && client_.in.empty()) origin_->shut();
  if (closing()) {
    exchanges_.front().filter().flush(client_.out);
    client_.shut();
  }
  return origin_->send() || moved;
}

bool Session::sending() const {
  if (closing()) return false;
  return client_.unread() || (origin_ && !origin_->flushed()) ||
         std::ranges::any_of(exchanges_, std::mem_fn(&Exchange::sending));
}

void Session::revise() {
  for (Exchange& exchange : exchanges_) {
    if (!exchange.revise()) end();
  }
}

// Each buffer is bounded, but a sandbox can have many thousands. The session that takes the sum too far is ended.
void Session::account() {
  if (exchanges_.empty()) {
    client_.shrink();
    if (origin_) origin_->shrink();
  }
  size_t now = client_.memory_used() + (origin_ ? origin_->memory_used() : 0);
  for (const Codec* codec : {client_codec_.get(), origin_codec_.get()}) now += codec ? codec->memory_used() : 0;
  for (const Exchange& exchange : exchanges_) now += exchange.memory_used();
  shared_.buffered += now - buffered_;
  const bool grew = now > std::exchange(buffered_, now);
  if (!grew || shared_.buffered <= bound::kProxyBytes) return;
  flow_.record({.layer = Layer::kHttp, .reason = Reason::kConnectionLimit, .detail = "too much is waiting to be read"});
  end();
}

Session::Wait Session::waiting_for() const {
  if (closing()) return client_.flushed() ? Wait::kGoodbye : Wait::kLastResponse;
  if (!client_codec_ || (!exchanges_.empty() && exchanges_.back().awaits_head())) return Wait::kHead;
  if (origin_ && !origin_codec_) return Wait::kOrigin;
  if (client_.input() != Input::kOpen) return Wait::kLastResponse;
  return exchanges_.empty() && !origin_ ? Wait::kNextRequest : Wait::kNothing;
}

// While both ends are there, how long they stay silent is their business.
void Session::wait(bool moved) {
  const Wait before = std::exchange(wait_, waiting_for());
  if (wait_ == before && !(moved && (wait_ == Wait::kLastResponse || wait_ == Wait::kNextRequest))) return;
  switch (wait_) {  // clang-format off
    case Wait::kHead: return deadline_.after(bound::kGreetingWait);
    case Wait::kOrigin: return deadline_.after(bound::kDialWait);
    case Wait::kNextRequest: return deadline_.after(bound::kProxyIdle);
    case Wait::kLastResponse: return deadline_.after(bound::kHalfClosedWait);
    case Wait::kGoodbye: return deadline_.after(bound::kLingerWait);
    default: return deadline_.cancel();
  }  // clang-format on
}

void Session::on_deadline() {
  const Wait missed = std::exchange(wait_, Wait::kNothing);
  if (missed == Wait::kOrigin) {
    const Refusal refusal{Reason::kDialFailed, "the server did not answer in time"};
    flow_.record({.layer = Layer::kHttp, .reason = refusal.reason, .detail = refusal.detail});
    fail_unopened(refusal);
    drop_origin();
    return pump();
  }
  if (missed == Wait::kHead && client_codec_) {
    exchanges_.back().refuse({Reason::kTooSlow});
    return pump();
  }
  if (missed == Wait::kHead)
    flow_.record({.layer = context_.tls ? Layer::kTls : Layer::kHttp, .reason = Reason::kTooSlow});
  end();
}

void Session::end() {
  wait_ = Wait::kEnded;
  deadline_.cancel();
  flow_.end();
}

}  // namespace ng
