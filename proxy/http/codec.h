#pragma once

#include <memory>

#include "proxy/http/message.h"

namespace ng {

// Who is at the other end of a connection.
enum class Peer : uint8_t { kClient, kOrigin };

enum class Input : uint8_t { kOpen, kEnded, kFailed };

// One connection's HTTP: bytes to streams, and streams to bytes. It does no I/O. Whatever it writes it serialises
// afresh, so the peer cannot frame a message differently from how we did. Destroying it cuts its streams.
class Codec {
 public:
  enum class State : uint8_t {
    kOpen,
    kDraining,  // it finishes the streams it has, and takes no more
    kUpgraded,  // a 101 has passed: the bytes that follow are not HTTP
    kClosed,
  };

  virtual ~Codec() = default;
  virtual State state() const = 0;
  virtual size_t memory_used() const { return 0; }  // of what it holds and no exchange does

  // Both say whether they got anywhere. `input` tells whether more can follow what is in `bytes`.
  virtual bool read(Buffer& bytes, Input input) = 0;
  virtual bool write(Buffer& bytes) = 0;

  // From a client: the next stream that it has begun, if any.
  virtual std::shared_ptr<Stream> accept() = 0;
  // To a client with several streams: asks it to keep to one, or to take new ones to a new connection.
  virtual void limit_to_one_stream() {}
  virtual void drain() {}
  // To a client: whether it would take an orderly close for the end of a response that has not ended.
  virtual bool mid_response() const { return false; }

  // To an origin: starts the request in `out`, whose head stays there. False if it has to wait.
  virtual bool open(const std::shared_ptr<Stream>& stream) = 0;
};

std::unique_ptr<Codec> make_http1(Peer peer);
std::unique_ptr<Codec> make_http2(Peer peer);

}  // namespace ng
