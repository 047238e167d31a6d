#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "proxy/http/buffer.h"

namespace ng {

struct Field {
  std::string name;
  std::string value;

  bool operator==(const Field&) const = default;
};
using Fields = std::vector<Field>;

// Whether `text` is `lower_case` in any case.
bool equals_ignoring_case(std::string_view text, std::string_view lower_case);
// The same, but `_` also stands for `-`, as it does for servers that turn fields into variables.
bool same_field_name(std::string_view name, std::string_view lower_case);
// Whether a comma-separated list holds the word.
bool list_contains(std::string_view list, std::string_view lower_case);
const std::string* find_field(const Fields& fields, std::string_view lower_case);
void remove_field(Fields& fields, std::string_view lower_case);
// Whether the field is about one connection or its framing. Readers drop those, and writers make their own.
bool is_hop_field(std::string_view name);

// The start of a request or a response, in no particular version of HTTP.
struct Head {
  std::string method;
  std::string scheme;  // of an HTTP/2 request
  std::string authority;
  std::string target;
  int status = 0;
  std::string phrase;

  Fields fields;
  std::optional<uint64_t> length;
  bool has_body = false;
  bool websocket = false;      // asks for, or grants, the one upgrade that is passed on
  bool other_upgrade = false;  // asked for one that its client may not be able to do without
  bool old_version = false;    // HTTP/1.0
  bool keep_alive = false;     // it says so, although HTTP/1.1 need not
  bool until_close = false;    // its body ends with its connection
  bool last = false;           // no message may follow on this HTTP/1 connection

  std::optional<std::string> proxy_login;  // if the request is written for a web proxy: Basic credentials, or empty

  bool interim() const { return status / 100 == 1 && status != 101; }
  bool operator==(const Head&) const = default;
};

// As much of a request or response as has come and has not been passed on.
struct Message {
  std::vector<Head> heads;  // interim ones first
  Buffer body;
  Fields trailers;
  bool ended = false;
};

enum class Fault : uint8_t {
  kNone,
  kMalformed,
  kCut,          // the peer reset it, or went away
  kStale,        // a connection that had been used before ended without a byte of the response
  kUnprocessed,  // the server vouches that it did nothing with the request
  kNeedless,     // the response is whole, and the server takes no more of the request
};

// Whether more can come from a peer, or else how its side ended.
enum class Input : uint8_t {
  kOpen,
  kEnded,
  kRagged,  // TCP ended in good order, and TLS did not: that could be anyone's doing (RFC 9112, 9.8)
  kFailed,
};

// How one peer let go of a stream, so that the other can be shown the same.
struct Ending {
  Input connection = Input::kOpen;
  std::optional<uint32_t> code;  // of HTTP/2's RST_STREAM or GOAWAY
};

// A request and its response on one connection: where a codec and an exchange meet.
struct Stream {
  Message in;
  Message out;

  // From the codec
  Fault fault = Fault::kNone;                  // `in` will never end
  std::string flaw;                            // what was malformed, in our own words
  size_t head_bytes = 0;                       // read so far
  size_t window = 2 * bound::kProxyStepBytes;  // how much more of a body the peer would take
  bool flushed = false;                        // it has written all that `out` had, up to any end
  bool closed = false;                         // it has let go
  bool asked_for_certificate = false;          // the server, when the connection was made

  // To the codec
  size_t room = bound::kProxyStepBytes - 1;  // what the peer may send of its body, counting what is in `in`
  bool backed_up = false;                    // some of that body still waits on the other side
  Fault cancel = Fault::kNone;               // let go

  Ending ending;  // with either `fault` or `cancel`, or a body that ended with its connection

  size_t memory_used() const { return head_bytes + in.body.memory_used() + out.body.memory_used(); }
};

}  // namespace ng
