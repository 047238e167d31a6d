#include "formats/lock/versions.h"

#include <absl/strings/ascii.h>

#include <algorithm>

#include "common/text.h"
#include "formats/lock/entries.h"

namespace ng::lockfile {
namespace {

// Takes the leading digits, and gives them after their count, so that longer numbers sort later. None is 0.
std::string take_number(std::string_view& text) {
  std::string_view digits = text.substr(0, text.find_first_not_of("0123456789"));
  text.remove_prefix(digits.size());
  while (digits.starts_with('0')) digits.remove_prefix(1);
  return std::string(digits.size(), '9') + '0' + std::string(digits);
}

// Takes 1.2.0, and gives it without its trailing zeros.
std::string take_release(std::string_view& text) {
  std::string order;
  size_t significant = 0;
  for (;; text.remove_prefix(1)) {
    const std::string number = take_number(text);
    order += number;
    if (number != "0") significant = order.size();
    if (!text.starts_with('.') || !starts_with_digit(text.substr(1))) return order.substr(0, significant) + '!';
  }
}

// Takes "-rc.1", ".post" and the like, and gives the number.
std::optional<std::string> take_part(std::string_view& text, std::initializer_list<std::string_view> spellings) {
  const auto without_separator = [](std::string_view from) {
    return from.substr(starts_with_any(from, {".", "-", "_"}) ? 1 : 0);
  };
  for (const std::string_view spelling : spellings) {
    if (!without_separator(text).starts_with(spelling)) continue;
    text = without_separator(text).substr(spelling.size());
    if (starts_with_digit(without_separator(text))) text = without_separator(text);
    return take_number(text);
  }
  return std::nullopt;
}

std::optional<std::string> pep440_order(std::string_view text) {
  std::string order = "0";
  if (text.find('!') != kNotFound) {
    order = take_number(text);
    if (!text.starts_with('!') || !starts_with_digit(text.substr(1))) return std::nullopt;
    text.remove_prefix(1);
  }
  order += take_release(text);
  std::string pre;
  if (const auto alpha = take_part(text, {"alpha", "a"})) {
    pre = 'a' + *alpha;
  } else if (const auto beta = take_part(text, {"beta", "b"})) {
    pre = 'b' + *beta;
  } else if (const auto candidate = take_part(text, {"rc", "c", "preview", "pre"})) {
    pre = 'c' + *candidate;
  }
  const bool bare_post = text.starts_with('-') && starts_with_digit(text.substr(1));
  const auto post = bare_post ? take_part(text, {""}) : take_part(text, {"post", "rev", "r"});
  const auto dev = take_part(text, {"dev"});
  if (!text.empty()) return std::nullopt;
  if (pre.empty()) pre = dev && !post ? "!" : "z";
  return order + pre + post.value_or("!") + dev.value_or("z");
}

std::optional<std::string> semver_order(std::string_view text) {
  std::string order = take_release(text);
  if (text.empty()) return order + 'z';
  if (!text.starts_with('-')) return std::nullopt;
  for (std::string_view part : split(text.substr(1), '.')) {
    if (part.empty()) return std::nullopt;
    order += std::ranges::all_of(part, absl::ascii_isdigit) ? 'a' + take_number(part) : 'b' + std::string(part) + '!';
  }
  return order;
}

}  // namespace

std::optional<std::string> version_order(std::string_view ecosystem, std::string_view version) {
  version = before(version.substr(version.starts_with('v') ? 1 : 0), "+");
  if (!starts_with_digit(version)) return std::nullopt;
  return ecosystem == "pypi" ? pep440_order(lower(version)) : semver_order(version);
}

}  // namespace ng::lockfile
