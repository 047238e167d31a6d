#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Settings files in JSON, which may have comments, and may be hostile.
namespace ng {

// Within the bounds on depth and on the number of values.
bool is_json_object(std::string_view text);

// The file after these merge patches (RFC 7396), in which null removes a key; none if they change nothing. A file that
// is no JSON object counts as empty, and is changed. Throws Error if a patch is none.
std::optional<std::string> json_patched(std::string_view file, const std::vector<std::string>& patches);

}  // namespace ng
