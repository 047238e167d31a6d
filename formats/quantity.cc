#include "formats/quantity.h"

#include <charconv>
#include <initializer_list>

#include "common/error.h"
#include "common/limits.h"
#include "common/text.h"

namespace ng {
namespace {

using Units = std::initializer_list<std::pair<std::string_view, double>>;

std::optional<uint64_t> parse_quantity(std::string_view text, Units units) {
  text = trim(text);
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789."));
  double amount = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), amount);
  if (error != std::errc() || end != digits.end()) return std::nullopt;
  std::string word = lower(trim(text.substr(digits.size())));
  if (word.starts_with("\xc2\xa0")) word.erase(0, 2);  // a no-break space
  for (const auto& [unit, factor] : units) {
    const bool fraction_of_one = factor == 1 && digits.find('.') != std::string_view::npos;
    if (word == unit && !fraction_of_one && amount * factor < 0x1p62) return static_cast<uint64_t>(amount * factor);
  }
  return std::nullopt;
}

}  // namespace

seconds parse_duration(std::string_view text) {
  const auto count = parse_quantity(text, {{"", 1}, {"s", 1}, {"m", 60}, {"min", 60}, {"h", 3600}});
  if (!count || seconds(*count) > bound::kPolicyDuration) {
    throw Error(R"("{}" is not a time of up to a day; write one like "300s", "5m" or "1h")", printable(text));
  }
  return seconds(*count);
}

uint64_t parse_size(std::string_view text) {
  // clang-format off
  const auto bytes = parse_quantity(text, {{"", 1}, {"b", 1}, {"kb", 1e3}, {"mb", 1e6}, {"gb", 1e9}, {"tb", 1e12},
                                           {"kib", 0x1p10}, {"mib", 0x1p20}, {"gib", 0x1p30}, {"tib", 0x1p40}});
  // clang-format on
  if (!bytes) throw Error(R"("{}" is not a size; write one like "512 B", "64 KiB" or "1 MiB")", printable(text));
  return *bytes;
}

}  // namespace ng
