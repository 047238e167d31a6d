#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace ng::lockfile {

// A string that is not empty and sorts as the version does: by PEP 440 for pypi, and otherwise by Semantic Versioning,
// with or without a leading v. None if it is not such a version. Builds (1.0+local) sort as their release.
std::optional<std::string> version_order(std::string_view ecosystem, std::string_view version);

}  // namespace ng::lockfile
