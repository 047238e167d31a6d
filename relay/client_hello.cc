// RFC 8446 sections 4.1.2 and 5.1, and RFC 6066 section 3. Whatever a server could read another name from is refused.

#include "relay/client_hello.h"

#include <utility>

#include "common/cursor.h"
#include "common/limits.h"
#include "common/text.h"

namespace ng {
namespace {

constexpr uint8_t kHandshakeRecord = 22;
constexpr uint8_t kClientHelloType = 1;
constexpr uint16_t kServerNameExtension = 0;
constexpr uint16_t kAlpnExtension = 16;
constexpr size_t kLargestRecord = 1 << 14;
constexpr size_t kRecordHeaderSize = 5;

ClientHello read_server_name(Cursor extension) {
  Cursor list(extension.counted(2));
  const uint8_t kind = list.u8();
  const std::string_view text = list.counted(2);
  if (!list.ok() || kind != 0 || !list.empty() || !extension.empty()) return {};
  auto name = Name::parse(text);
  if (!name) return {.reason = Reason::kBadName, .shown = printable(text)};
  return {.reason = Reason::kAllowed, .name = *std::move(name)};
}

ClientHello read_hello_body(Cursor body) {
  body.take(2 + 32);  // version, random
  body.counted(1);    // session
  body.counted(2);    // cipher suites
  body.counted(1);    // compression
  Cursor extensions(body.empty() ? "" : body.counted(2));
  std::optional<std::string_view> server_name;
  Cursor protocols("");
  while (!extensions.empty()) {
    const uint16_t type = extensions.u16();
    const std::string_view data = extensions.counted(2);
    if (type == kServerNameExtension && std::exchange(server_name, data)) return {};
    if (type == kAlpnExtension) protocols = Cursor(Cursor(data).counted(2));
  }
  if (!body.ok() || !body.empty() || !extensions.ok()) return {};
  ClientHello hello = server_name ? read_server_name(Cursor(*server_name)) : ClientHello{.reason = Reason::kNoSni};
  while (!protocols.empty()) {
    const std::string_view protocol = protocols.counted(1);
    hello.offers_http1 |= protocol.starts_with("http/1.");
    hello.offers_http2 |= protocol == "h2";
  }
  return hello;
}

}  // namespace

ClientHello read_client_hello(std::string_view bytes) {
  Cursor in(bytes.substr(0, bound::kClientHelloBytes));
  std::string handshake;
  while (!in.empty()) {
    if (in.rest().front() != kHandshakeRecord)
      return handshake.empty() ? ClientHello{.reason = Reason::kNotTls} : ClientHello{};
    if (in.rest().size() < kRecordHeaderSize) break;
    in.u8();
    const unsigned major_version = in.u16() >> 8U;
    const uint16_t size = in.u16();
    if (major_version != 3 || size == 0 || size > kLargestRecord) return {};
    handshake += in.take(size);
    if (!in.ok()) break;

    Cursor message(handshake);
    if (message.u8() != kClientHelloType) return {};
    const std::string_view body = message.counted(3);
    if (message.ok()) return message.empty() ? read_hello_body(Cursor(body)) : ClientHello{};
  }
  return {.complete = bytes.size() >= bound::kClientHelloBytes};
}

std::string tls_alert(Reason reason) {
  constexpr char kAccessDenied = 49;
  constexpr char kDecodeError = 50;
  constexpr char kUnrecognizedName = 112;
  const char description = reason == Reason::kBadClientHello ? kDecodeError
                           : reason == Reason::kNoSni        ? kUnrecognizedName
                                                             : kAccessDenied;
  return {21, 3, 3, 0, 2, 2, description};
}

}  // namespace ng
