#include "proxy/http/message.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <array>

#include "common/text.h"

namespace ng {

bool equals_ignoring_case(std::string_view text, std::string_view lower_case) {
  return text.size() == lower_case.size() && std::ranges::equal(text, lower_case, {}, absl::ascii_tolower);
}

bool same_field_name(std::string_view name, std::string_view lower_case) {
  const auto dashed = [](char c) { return c == '_' ? '-' : absl::ascii_tolower(c); };
  return name.size() == lower_case.size() && std::ranges::equal(name, lower_case, {}, dashed, dashed);
}

bool list_contains(std::string_view list, std::string_view lower_case) {
  return std::ranges::any_of(split(list, ','),
                             [&](std::string_view item) { return equals_ignoring_case(trim(item), lower_case); });
}

const std::string* find_field(const Fields& fields, std::string_view lower_case) {
  const auto found =
      std::ranges::find_if(fields, [&](const Field& field) { return equals_ignoring_case(field.name, lower_case); });
  return found == fields.end() ? nullptr : &found->value;
}

void remove_field(Fields& fields, std::string_view lower_case) {
  std::erase_if(fields, [&](const Field& field) { return equals_ignoring_case(field.name, lower_case); });
}

bool is_hop_field(std::string_view name) {
  static constexpr auto kNames = std::to_array<std::string_view>(
      {"connection", "content-length", "host", "http2-settings", "keep-alive", "proxy-authorization",
       "proxy-connection", "te", "transfer-encoding", "upgrade"});
  return std::ranges::any_of(kNames, [&](std::string_view hop) { return same_field_name(name, hop); });
}

}  // namespace ng
