#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace ng {

// A package as a log names it: "pkg:npm/%40scope/name@1.0.0". Its parts are decoded, and printable ASCII.
struct PackageUrl {
  std::string type;
  std::string name;     // with its scope or its module's path
  std::string version;  // may be empty

  static std::optional<PackageUrl> parse(std::string_view text);

  // "npm:@scope/name@1.0.0"
  std::string text() const;
  // "--lock-extra npm:@scope/name@1.0.0", safe to paste into a shell. Empty if no such flag names this package alone.
  // Cargo and Go need a version, so "VERSION" stands for a missing one.
  std::string extra_flag() const;
};

}  // namespace ng
