#include "relay/splice.h"

#include <cstring>

#include "common/socket.h"

namespace ng {
namespace {

constexpr uint32_t kSpliceEvents = EPOLLIN | EPOLLPRI | EPOLLOUT | EPOLLRDHUP | EPOLLET;
constexpr int kStepsPerTurn = 16;

// After a call that failed: whether it only has to wait.
bool blocked(bool& ready) {
  ready = false;
  return would_block();
}

bool write_blocked(SpliceEnd& end) {
  end.deaf |= !blocked(end.writable);
  return !end.deaf;
}

}  // namespace

SpliceEnd::SpliceEnd(Loop& loop, Fd fd, std::function<void()> on_ready)
    : socket(std::move(fd)), on_ready_(std::move(on_ready)) {
  watch_.emplace(loop, socket.get(), kSpliceEvents, [this](uint32_t events) {
    readable |= (events & ~EPOLLOUT) != 0;
    writable |= (events & EPOLLOUT) != 0;
    urgent |= (events & EPOLLPRI) != 0;
    broken |= (events & EPOLLERR) != 0;
    ended = (events & EPOLLRDHUP) != 0 && !broken;
    on_ready_();
  });
}

void SpliceEnd::look_again() {
  if (watch_) watch_->listen(kSpliceEvents);
}

Fd SpliceEnd::give_up() {
  watch_.reset();
  return std::move(socket);
}

Splice::Splice(TrackedFlow& flow, Pipes& pipes, SpliceEnd& client, Fd origin)
    : flow_(flow),
      pipes_(pipes),
      client_(client),
      origin_(flow.loop(), std::move(origin), [this] { pump(); }),
      dial_deadline_(flow.loop(), [this] { dial_failed(ETIMEDOUT); }) {
  dial_deadline_.after(bound::kDialWait);
}

// A stream that was cut short must not look as if it had ended.
Splice::~Splice() {
  for (Direction* direction : {&out_, &in_}) {
    if (!direction->done && direction->to.socket) abort_connection(direction->to.socket.get());
    release_pipe(*direction);
  }
}

Fd Splice::withdraw() {
  in_.done = true;
  return used_ || origin_.broken || origin_.ended ? Fd() : origin_.give_up();
}

void Splice::dial_failed(int error) {
  flow_.record({.reason = Reason::kDialFailed, .detail = std::strerror(error)});
  flow_.end();
}

void Splice::send(std::string_view bytes) {
  queued_ += bytes;
  uncounted_ += bytes.size();
  used_ |= !bytes.empty();
}

void Splice::pump() {
  if (flow_.ended()) return;
  if (!connected_ && (origin_.readable || origin_.writable)) {
    // Data or a reset may have come with the handshake: then it is no failure to connect.
    char byte = 0;
    if (origin_.broken && recv(origin_.socket.get(), &byte, 1, MSG_PEEK) <= 0) return dial_failed(errno);
    connected_ = true;
    dial_deadline_.cancel();
  }
  // Both directions move before a failure is acted on: a server's last words often come with its reset.
  const bool sent = !connected_ || (send_queued() && (!queued_.empty() || !released_ || pump(out_)));
  const bool received = !connected_ || pump(in_);
  if (!sent || !received || client_.broken || origin_.broken) return flow_.end();
  if (out_.done && in_.done) flow_.end();
}

bool Splice::send_queued() {
  if (queued_.empty()) return true;
  if (!flow_.may_send(std::exchange(uncounted_, 0))) return false;
  const ssize_t sent = ::send(origin_.socket.get(), queued_.data(), queued_.size(), MSG_NOSIGNAL);
  if (sent < 0) return write_blocked(origin_);
  queued_.erase(0, sent).shrink_to_fit();
  return true;
}

bool Splice::count(const Direction& direction, size_t bytes) {
  used_ = true;
  if (&direction == &out_) return flow_.may_send(bytes);
  flow_.count_received(bytes);
  return true;
}

void Splice::release_pipe(Direction& direction) {
  if (direction.pipe) pipes_.give_back(*std::exchange(direction.pipe, std::nullopt), direction.held == 0);
}

// False if the flow is broken.
bool Splice::pump(Direction& direction) {
  for (int steps = 0; !direction.done && direction.to.writable && (direction.held > 0 || direction.from.readable);) {
    if (++steps > kStepsPerTurn) {
      direction.to.look_again();
      break;
    }
    if (direction.from.urgent && direction.held == 0) release_pipe(direction);
    if (!direction.pipe && !direction.from.urgent && prepaid_ == 0) direction.pipe = pipes_.borrow();
    if (!(!direction.pipe ? copy(direction) : direction.held == 0 ? fill(direction) : drain(direction))) return false;
  }
  if (direction.held == 0) release_pipe(direction);
  return true;
}

bool Splice::finish(Direction& direction) const {
  // The kernel tells of a reset once. If it told a write, a read finds what looks like the end of the stream.
  if (direction.from.deaf) return false;
  direction.done = true;
  if (!out_.done || !in_.done) shutdown(direction.to.socket.get(), SHUT_WR);
  return true;
}

bool Splice::fill(Direction& direction) {
  const ssize_t size = splice(direction.from.socket.get(), nullptr, direction.pipe->in.get(), nullptr,
                              bound::kPipeBytes, SPLICE_F_NONBLOCK);
  if (size < 0) return blocked(direction.from.readable);
  direction.held = size;
  return size == 0 ? finish(direction) : count(direction, size);
}

bool Splice::drain(Direction& direction) {
  // The last bytes of a stream wait for its end, which follows at once, so that both travel in one packet.
  const ssize_t size = splice(direction.pipe->out.get(), nullptr, direction.to.socket.get(), nullptr, direction.held,
                              SPLICE_F_NONBLOCK | (direction.from.ended && !direction.from.deaf ? SPLICE_F_MORE : 0));
  if (size < 0) return write_blocked(direction.to);
  direction.held -= size;
  return true;
}

// With no pipe to be had. Bytes leave the first socket only once the second has taken them, so none are held here.
bool Splice::copy(Direction& direction) {
  std::array<char, 32 << 10> buffer;
  const bool outward = &direction == &out_;
  const ssize_t size = recv(direction.from.socket.get(), buffer.data(), buffer.size(), MSG_PEEK);
  if (size <= 0) return size == 0 ? finish(direction) : blocked(direction.from.readable);
  if (outward && static_cast<size_t>(size) > prepaid_) {
    if (!flow_.may_send(size - prepaid_)) return false;
    prepaid_ = size;
  }
  const ssize_t sent = ::send(direction.to.socket.get(), buffer.data(), size, MSG_NOSIGNAL);
  if (sent < 0) return write_blocked(direction.to);
  if (outward) {
    prepaid_ -= sent;
  } else {
    count(direction, sent);
  }
  return recv(direction.from.socket.get(), buffer.data(), sent, MSG_TRUNC) == sent;
}

void abort_connection(int socket) {
  const linger at_once{.l_onoff = 1, .l_linger = 0};
  setsockopt(socket, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
}

}  // namespace ng
