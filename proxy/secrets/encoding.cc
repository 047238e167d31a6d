#include "proxy/secrets/encoding.h"

#include <absl/strings/escaping.h>

#include <algorithm>
#include <boost/url/encode.hpp>
#include <boost/url/rfc/unreserved_chars.hpp>
#include <charconv>

#include "common/text.h"
#include "policies/request.h"

namespace ng {
namespace {

// Takes all before the first `stop` that is outside strings and brackets, or all there is. None if they do not close.
std::optional<std::string_view> take_json(std::string_view& rest, char stop) {
  size_t depth = 0;
  size_t at = 0;
  bool quoted = false;
  for (; at < rest.size() && (quoted || depth > 0 || rest[at] != stop); ++at) {
    const char c = rest[at];
    if (c == '"') quoted = !quoted;
    if (quoted) {
      at += c == '\\' ? 1 : 0;
    } else if (c == '{' || c == '[') {
      ++depth;
    } else if (c == '/' || c == '\'' || ((c == '}' || c == ']') && depth-- == 0)) {
      return std::nullopt;  // a lenient parser may know comments and other quotes, and so see other members
    }
  }
  if (quoted || depth > 0) return std::nullopt;
  const std::string_view taken = rest.substr(0, at);
  rest.remove_prefix(std::min(at + 1, rest.size()));
  return trim(taken);
}

}  // namespace

std::string to_base64(std::string_view bytes) { return absl::Base64Escape({bytes.data(), bytes.size()}); }

std::optional<std::string> from_base64(std::string_view text) {
  if (text.find_first_of(" \t\r\n\v\f.") != std::string_view::npos) return std::nullopt;  // Abseil forgives these
  std::string bytes;
  return absl::Base64Unescape({text.data(), text.size()}, &bytes) ? std::optional(bytes) : std::nullopt;
}

std::optional<Jwt> parse_jwt(std::string_view text) {
  constexpr size_t kShortestSignature = 16;
  const std::vector<std::string_view> parts = split(text, '.');
  if (parts.size() != 3 || parts[2].size() < kShortestSignature) return std::nullopt;
  const auto is_object = [](std::string_view part, std::string& json) {
    return absl::WebSafeBase64Unescape({part.data(), part.size()}, &json) && json_members(json);
  };
  Jwt token{.signature = parts[2]};
  return is_object(parts[0], token.header) && is_object(parts[1], token.claims) ? std::optional(token) : std::nullopt;
}

std::string to_percent(std::string_view bytes) { return boost::urls::encode(bytes, boost::urls::unreserved_chars); }

std::string from_percent(std::string_view text) { return percent_decode(text).value_or(std::string(text)); }

std::optional<unsigned> hex_value(std::string_view text, size_t digits) {
  unsigned value = 0;
  if (text.size() < digits) return std::nullopt;
  const char* end = text.begin() + digits;
  return std::from_chars(text.begin(), end, value, 16).ptr == end ? std::optional(value) : std::nullopt;
}

std::string to_utf8(unsigned unit) {
  std::string out;
  if (unit >= 0x800) out += static_cast<char>(0xe0 | (unit >> 12));
  if (unit >= 0x80) out += static_cast<char>((unit >= 0x800 ? 0x80 : 0xc0) | ((unit >> 6) & 0x3f));
  out += static_cast<char>(unit >= 0x80 ? 0x80 | (unit & 0x3f) : unit);
  return out;
}

std::optional<char> backslashed(char c) {
  const size_t which = std::string_view("\"\\/bfnrt").find(c);
  return which == std::string_view::npos ? std::nullopt : std::optional("\"\\/\b\f\n\r\t"[which]);
}

bool is_printable(std::string_view bytes) {
  return std::ranges::all_of(bytes, [](char c) { return c >= ' ' && c <= '~'; });
}

std::optional<std::vector<JsonMember>> json_members(std::string_view text) {
  text = trim(text);
  if (!text.starts_with('{') || !text.ends_with('}')) return std::nullopt;
  std::vector<JsonMember> members;
  for (std::string_view rest = trim(text.substr(1, text.size() - 2)); !rest.empty();) {
    const auto quoted_name = take_json(rest, ':');
    auto name = quoted_name ? json_text(*quoted_name) : std::nullopt;
    const auto value = take_json(rest, ',');
    if (!name || !value || value->empty()) return std::nullopt;
    members.push_back({*std::move(name), *value});
  }
  return members;
}

std::optional<std::string> json_text(std::string_view value) {
  if (value.size() < 2 || !value.starts_with('"') || !value.ends_with('"')) return std::nullopt;
  std::string text;
  for (std::string_view rest = value.substr(1, value.size() - 2); !rest.empty();) {
    if (rest.front() != '\\') {
      if (rest.front() == '"') return std::nullopt;
      text += rest.front();
      rest.remove_prefix(1);
    } else if (const auto unit = rest.starts_with("\\u") ? hex_value(rest.substr(2), 4) : std::nullopt) {
      text += to_utf8(*unit);
      rest.remove_prefix(6);
    } else {
      const auto meaning = rest.size() > 1 ? backslashed(rest[1]) : std::nullopt;
      if (!meaning) return std::nullopt;
      text += *meaning;
      rest.remove_prefix(2);
    }
  }
  return text;
}

std::string json_content(std::string_view text) {
  const std::string quoted = json_string(text);
  return quoted.substr(1, quoted.size() - 2);
}

}  // namespace ng
