#include "proxy/secrets/unswapped.h"

#include <algorithm>
#include <cstring>

#include "common/text.h"
#include "proxy/secrets/encoding.h"

namespace ng {
namespace {

constexpr size_t kNameContext = 256;  // before a placeholder, in which its field is named

// The text before the first placeholder, if there is one.
std::optional<std::string_view> before_placeholder(std::string_view text, const HeldSecret& secret) {
  const std::string& placeholder = secret.placeholder();
  if (placeholder.empty() || text.size() < placeholder.size()) return std::nullopt;
  const void* found = memmem(text.begin(), text.size(), placeholder.data(), placeholder.size());
  return found ? std::optional(std::string_view(text.begin(), static_cast<const char*>(found))) : std::nullopt;
}

std::string last_word(std::string_view text, std::string_view separators) {
  return printable(from_percent(text.substr(text.find_last_of(separators) + 1)), 64);
}

bool take_suffix(std::string_view& text, std::string_view suffix) {
  if (!text.ends_with(suffix)) return false;
  text.remove_suffix(suffix.size());
  return true;
}

Unswapped in_body(const HeldSecret& secret, std::string_view before) {
  before.remove_prefix(before.size() - std::min(before.size(), kNameContext));
  const size_t part = before.rfind("; name=");
  if (part != std::string_view::npos && before.ends_with("\r\n\r\n")) {
    const std::string_view name = before.substr(part + (before[part + 7] == '"' ? 8 : 7));
    return {&secret, "form field", "form_fields", printable(name.substr(0, name.find_first_of("\";\r")), 64)};
  }
  if (before.find_first_of(" \"\n") == std::string_view::npos && take_suffix(before, "=")) {
    return {&secret, "form field", "form_fields", last_word(before, "&")};
  }
  const auto take = [&](std::string_view suffix) { return take_suffix(before = trim(before), suffix); };
  if (take_suffix(before, "\"") && take(":") && take("\"")) {
    return {&secret, "JSON field", "json_fields", last_word(before, "\"")};
  }
  return {&secret, "the body's text"};
}

}  // namespace

Unswapped unswapped_in(const Head& request, std::span<const HeldSecret> secrets) {
  for (const HeldSecret& secret : secrets) {
    for (const auto& [name, value] : request.fields) {
      const bool basic = equals_ignoring_case(std::string_view(value).substr(0, 6), "basic ");
      if (before_placeholder(value, secret) ||
          (basic && before_placeholder(from_base64(value.substr(6)).value_or(""), secret))) {
        return {&secret, "header", "headers", printable(name, 64)};
      }
    }
    auto before = before_placeholder(request.target, secret);
    if (!before) continue;
    if (before->find('?') == std::string_view::npos) return {&secret, "the path"};
    if (!take_suffix(*before, "=")) return {&secret, "the query's text"};
    return {&secret, "query parameter", "query", last_word(*before, "?&;")};
  }
  return {};
}

Unswapped BodyWatch::read(std::string_view bytes, std::span<const HeldSecret> secrets) {
  size_t kept = 0;
  for (const HeldSecret& secret : secrets) kept = std::max(kept, kNameContext + secret.placeholder().size());
  tail_ += bytes.substr(0, kept);
  for (const std::string_view text : {std::string_view(tail_), bytes}) {
    for (const HeldSecret& secret : secrets) {
      if (const auto before = before_placeholder(text, secret)) return in_body(secret, *before);
    }
  }
  if (bytes.size() > kept) tail_ = bytes.substr(bytes.size() - kept);
  tail_.erase(0, tail_.size() - std::min(tail_.size(), kept));
  return {};
}

}  // namespace ng
