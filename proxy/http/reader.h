#pragma once

#include <memory>

#include "proxy/http/message.h"

namespace ng {

// Reads one HTTP/1 message into a stream's `in`, or sets the stream's fault. It refuses whatever two servers could
// read differently.
class Http1Reader {
 public:
  enum class Kind : uint8_t { kRequest, kResponse, kResponseToHead };
  static std::unique_ptr<Http1Reader> make(Kind kind, Stream& stream);
  virtual ~Http1Reader() = default;

  // Returns how much it used; the rest must be offered again. It stops after the head, and at the end.
  virtual size_t read(std::string_view bytes) = 0;
  // The connection has ended, which is how some responses do.
  virtual void read_end() = 0;

  virtual bool done() const = 0;
};

}  // namespace ng
