#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "proxy/http/message.h"

namespace ng {

using JsonObject = std::map<std::string, std::string_view, std::less<>>;  // values are as they are written

// Whether the head says, in only one way, that the body is JSON of this type in UTF-8.
bool declares_json(const Head& request, std::string_view type);
// None unless every server reads the text as the same one object: strict JSON, whose members' names are ASCII and
// differ in more than case.
std::optional<JsonObject> json_object(std::string_view text);
// The content of a member that is a string.
std::optional<std::string> string_in(const JsonObject& object, std::string_view name);

}  // namespace ng
