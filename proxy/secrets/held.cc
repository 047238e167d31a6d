#include "proxy/secrets/held.h"

#include <absl/strings/str_replace.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "common/limits.h"
#include "common/text.h"
#include "proxy/http/message.h"
#include "proxy/secrets/encoding.h"

namespace ng {
namespace {

// The base64 digits that the value alone decides, when `shift` bytes come before it in its group of three.
std::string base64_core(const std::string& value, size_t shift) {
  const size_t first = (shift * 8 + 5) / 6;
  return to_base64(std::string(shift, '\0') + value).substr(first, ((shift + value.size()) * 8 / 6) - first);
}

std::string url_safe(const std::string& digits) { return absl::StrReplaceAll(digits, {{"+", "-"}, {"/", "_"}}); }

// What a server makes of the value if it takes it for base64, as it does after `Basic`. Lenient decoders skip what is
// no digit, some take `-` and `_` for digits, and words before the value can shift it within its group of four.
std::vector<std::string> decodings_of(const std::string& value) {
  std::vector<std::string> forms;
  for (std::string digits : {value, absl::StrReplaceAll(value, {{"-", "+"}, {"_", "/"}})}) {
    std::erase_if(digits, [](uint8_t c) { return !std::isalnum(c) && c != '+' && c != '/'; });
    for (int shift = 0; shift < 4; ++shift, digits.erase(0, 1)) {
      const std::string filled = digits + std::string(4 - (digits.size() % 4), 'A');
      const std::string bytes = from_base64(filled).value_or("").substr(0, digits.size() * 6 / 8);
      forms.push_back(bytes);
      forms.push_back(bytes.substr(0, bytes.size() / 3 * 3));  // without an unfinished group

      // An ordinary user name is left alone: it is in honest responses too, such as the path of a package.
      const size_t colon = bytes.find(':');
      if (colon == std::string::npos) continue;
      const std::string user = bytes.substr(0, colon);
      const std::string password(trim(std::string_view(bytes).substr(colon + 1)));
      const bool like_token = !is_printable(user) || (user.size() >= 16 && user.find('@') == std::string::npos);
      if (like_token || is_filler_password(password)) forms.push_back(user);
      if (!is_filler_password(password)) forms.push_back(password);
    }
  }
  std::erase_if(forms, [](const std::string& form) { return form.size() < bound::kShortestSecret; });
  return forms;
}

// The first `known` bytes of the value are no secret by themselves.
void add_forms(std::vector<Needle>& needles, const std::string& value, const std::string& placeholder, size_t known) {
  const auto add = [&](std::string text, const std::string& mask) {
    std::string ascii = text;
    const bool has_gaps = std::erase_if(ascii, [](uint8_t c) { return c >= 0x80; }) > 0;
    const size_t known_part = known == 0 ? 0 : (known - 2) * text.size() / value.size();
    if (text.size() >= Search::kAnchor) needles.push_back({std::move(text), mask, false, known_part});
    if (has_gaps && ascii.size() >= bound::kShortestSecret) needles.push_back({std::move(ascii), mask, true});
  };
  add(value, placeholder);
  if (known == 0) {
    for (std::string& form : decodings_of(value)) add(std::move(form), placeholder);
  }
  std::string mask = placeholder;
  mask.resize(value.size(), '0');
  for (size_t shift = 0; shift < 3 && !value.empty(); ++shift) {
    add(base64_core(value, shift), base64_core(mask, shift));
    add(url_safe(base64_core(value, shift)), url_safe(base64_core(mask, shift)));
  }
}

// What makes a JWT a secret is its signature, wherever that shows. The rest begins as other tokens do, and decodes to
// ordinary JSON, so it holds nothing back unless it matches.
void add_needles(std::vector<Needle>& needles, const std::string& value, const std::string& placeholder) {
  const auto token = parse_jwt(value);
  add_forms(needles, value, placeholder, token ? value.size() - token->signature.size() : 0);
  if (token) add_forms(needles, std::string(token->signature), placeholder.substr(placeholder.rfind('.') + 1), 0);
}

}  // namespace

HeldSecret::HeldSecret(SecretValue secret) : secret_(std::move(secret)) { renew(std::exchange(secret_.value, "")); }

void HeldSecret::renew(std::string value) {
  if (value == secret_.value) return;
  secret_.value = value;
  if (values_.size() == bound::kScrubbedValues) values_.erase(values_.begin());
  values_.push_back(std::move(value));
  std::vector<Needle> needles;
  for (const std::string& each : values_) add_needles(needles, each, secret_.placeholder);
  std::ranges::stable_sort(needles, {}, &Needle::text);
  needles.erase(std::unique(needles.begin(), needles.end()), needles.end());
  search_ = Search(std::move(needles));
}

bool HeldSecret::appears_in(std::string_view text) const {
  bool found = false;
  search_.run(text, [&](const Needle&, size_t, size_t size) { found |= size > 0; });
  return found;
}

bool is_filler_password(std::string_view password) {
  const auto is = [&](std::string_view word) { return same_field_name(password, word); };
  return password.empty() || is("x") || is("x-oauth-basic") || is("api_token");
}

std::string_view public_prefix(std::string_view token) {
  // A list, because guessing where a prefix ends could give away the start of a password. Longer ones come first.
  static constexpr auto kPrefixes = std::to_array<std::string_view>(
      {"ghp_",     "gho_",          "ghu_",          "ghs_",    "ghr_",      "github_pat_", "glpat-",   "npm_",
       "pypi-",    "sk-ant-api03-", "sk-ant-oat01-", "sk-ant-", "sk-proj-",  "sk-or-v1-",   "sk-",      "hf_",
       "AIza",     "gsk_",          "xai-",          "tvly-",   "xoxb-",     "xoxp-",       "xapp-",    "sk_live_",
       "sk_test_", "rk_live_",      "rk_test_",      "dop_v1_", "dckr_pat_", "rubygems_",   "lin_api_", "ya29."});
  const auto* found =
      std::ranges::find_if(kPrefixes, [&](std::string_view prefix) { return token.starts_with(prefix); });
  return found == kPrefixes.end() ? "" : *found;
}

}  // namespace ng
