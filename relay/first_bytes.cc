// The question is what a lenient server could take the bytes for, which is far more than the RFCs allow.

#include "relay/first_bytes.h"

#include <algorithm>

#include "common/cursor.h"
#include "common/text.h"
#include "relay/client_hello.h"

namespace ng {
namespace {

using Kind = FirstBytes::Kind;

constexpr std::array<std::string_view, 9> kUsualMethods{"GET",   "HEAD",    "POST",  "PUT",    "DELETE",
                                                        "PATCH", "OPTIONS", "TRACE", "CONNECT"};
constexpr std::string_view kBlanks = " \t\r\n\v\f\x1c\x1d\x1e\x1f\x85\xa0";  // all that Python splits a line at

bool is_token(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) ||
         std::string_view("!#$%&'*+-.^_`|~").find(c) != std::string_view::npos;
}

std::string_view skip_blanks(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(kBlanks), text.size()));
}

// `line` starts at its first word, and has no line feed. It is `whole` if it will not grow.
FirstBytes read_line(std::string_view line, bool whole) {
  const std::string_view method(line.begin(), std::ranges::find_if_not(line, is_token));
  const std::string_view rest = line.substr(method.size());
  if (rest.empty()) {
    const auto begins = [&](std::string_view usual) { return usual.starts_with(method); };
    return {!whole && !method.empty() && std::ranges::any_of(kUsualMethods, begins) ? Kind::kMethod : Kind::kOther,
            whole};
  }
  if (method.empty() || kBlanks.find(rest.front()) == std::string_view::npos) return {Kind::kOther, true};
  if (method == "PRI") return {.kind = Kind::kAmbiguous, .complete = true, .flaw = Reason::kBadRequest};  // HTTP/2
  const std::string_view words = skip_blanks(rest);
  const std::string_view target = words.substr(0, words.find_first_of(kBlanks));
  const bool http = std::ranges::count(kUsualMethods, method) > 0 || target.starts_with('/') ||
                    target.find("://") != std::string_view::npos || lower(words).find("http/") != std::string::npos;
  return {.kind = http ? Kind::kHttp : Kind::kOther,
          .complete = http || whole,
          .for_proxy = method == "CONNECT" || target.starts_with("http://")};
}

FirstBytes read_text(std::string_view bytes, bool ended) {
  const std::string_view text = skip_blanks(bytes.substr(0, bound::kRequestLineBytes));
  const size_t end = text.find('\n');
  const bool too_long = end == std::string_view::npos && bytes.size() >= bound::kRequestLineBytes;
  FirstBytes first = read_line(text.substr(0, end), end != std::string_view::npos || (ended && !too_long));
  if (first.complete || !too_long) return first;
  return {.kind = Kind::kAmbiguous, .complete = true, .flaw = Reason::kBadRequest};
}

}  // namespace

FirstBytes read_first_bytes(std::string_view bytes, bool ended) {
  constexpr uint8_t kHandshake = 22;
  if (bytes.empty()) return {ended ? Kind::kOther : Kind::kNone, ended};
  const uint8_t type = bytes.front();
  if (type == kHandshake) {
    if (bytes.size() > 1 && bytes[1] != 3)
      return {.kind = Kind::kAmbiguous, .complete = true, .flaw = Reason::kBadClientHello};
    ClientHello hello = read_client_hello(bytes);
    return {Kind::kTls, hello.complete || ended, std::move(hello.name), hello.reason, std::move(hello.shown)};
  }
  // Some servers skip other records before a ClientHello, and some take one in the format of SSL 2.
  if (type >= 0x80 && bytes.size() < 3 && !ended) return {Kind::kOther};
  if ((type >= 20 && type <= 24) || (type >= 0x80 && bytes.size() >= 3 && bytes[2] == 1)) {
    const size_t version = type >= 0x80 ? 3 : 1;
    return {.kind = Kind::kAmbiguous,
            .complete = true,
            .flaw = Reason::kNoSni,
            .like_tls = bytes.size() <= version || bytes[version] == 3};
  }
  return read_text(bytes, ended);
}

// What has not come yet is taken to be as usual.
bool is_plain_request(std::string_view bytes, std::string_view authority) {
  const size_t end = bytes.find("\r\n\r\n");
  const std::string head = lower(bytes.substr(0, end)) + "\r\n";
  const std::string_view line = std::string_view(head).substr(0, head.find("\r\n"));
  const std::string host = "host: " + std::string(authority);
  const auto has = [&](const std::string& field) { return head.find("\r\n" + field) != std::string::npos; };
  const bool is_http1 = line.ends_with(" http/1.1") || line.ends_with(" http/1.0") ||
                        (bytes.find('\n') == bytes.npos && read_first_bytes(bytes).kind == Kind::kHttp);
  const bool is_own = end == bytes.npos || has(host + "\r\n") || has(host + ":80\r\n");
  return is_http1 && line.find(" /") == line.find(' ') && is_own &&
         (!has("upgrade:") || has("upgrade: h2c") || has("upgrade: tls/"));
}

// A long header (RFC 8999) with version 1, version 2 (RFC 9369), a draft's or Google's.
FirstBytes read_datagram(std::string_view bytes) {
  Cursor in(bytes);
  const bool long_header = (in.u8() & 0x80U) != 0;
  const uint32_t version = in.number(4);
  const bool known = version == 1 || version == 0x6b3343cf || version >> 8U == 0xff0000 || version >> 16U == 0x5130;
  return {in.ok() && long_header && known ? Kind::kQuic : Kind::kOther, true};
}

}  // namespace ng
