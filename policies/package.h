#pragma once

#include <optional>
#include <string>

#include "policies/lock.h"

// Names of packages, in URLs, messages and the log.
namespace ng {

// Begins the detail of a refusal if the version is locked, and so no --lock-extra would help.
inline constexpr std::string_view kOtherFile = "this file of ";

struct Package {
  std::string ecosystem;
  std::string name;
  std::string version;  // may be empty

  std::string text() const { return version.empty() ? name : name + '@' + version; }
  std::string url() const;  // "pkg:npm/%40scope/name@1.0.0"
};

// The package that a request to a locked host seems to be for. Its text is safe in a shell.
std::optional<Package> package_at(const LockIndex& lock, const Link& request);
// The version in the name of an npm or PyPI file, if it is one plain word.
std::string version_of_file(std::string_view ecosystem, const Link& file);
// Where a Cargo index has the crate: "1", "3/a" or "ab/cd".
std::string crate_folder(const std::string& name);
// The ecosystem of a package URL.
std::string_view ecosystem_of(std::string_view url);

}  // namespace ng
