#include "proxy/json_body.h"

#include <nlohmann/json.hpp>
#include <set>

#include "common/text.h"
#include "proxy/secrets/encoding.h"
#include "proxy/secrets/form.h"

namespace ng {

bool declares_json(const Head& request, std::string_view type) {
  if (media_type(request.fields) != type) return false;
  const std::string value = lower(*find_field(request.fields, "content-type"));
  const size_t semicolon = value.find(';');
  return semicolon == std::string::npos || trim(std::string_view(value).substr(semicolon + 1)) == "charset=utf-8";
}

std::optional<JsonObject> json_object(std::string_view text) {
  const auto members = nlohmann::json::accept(text) ? json_members(text) : std::nullopt;
  if (!members) return std::nullopt;
  JsonObject object;
  std::set<std::string> folded;  // Go's decoder ignores case, also Unicode's
  for (const auto& [name, value] : *members) {
    if (!is_printable(name) || !folded.insert(lower(name)).second) return std::nullopt;
    object.emplace(name, value);
  }
  return object;
}

std::optional<std::string> string_in(const JsonObject& object, std::string_view name) {
  const auto found = object.find(name);
  return found == object.end() ? std::nullopt : json_text(found->second);
}

}  // namespace ng
