#pragma once

#include "formats/lock/entries.h"

namespace ng::lockfile {

// A package, as all the installers for npm's registries describe it.
struct NpmEntry {
  uint32_t line = 0;
  std::string_view name;
  std::string_view version;
  std::string_view resolved;   // a URL, a git repository or a path; empty for the configured registry
  std::string_view integrity;  // Subresource Integrity
  bool indexed = false;        // if it is from a registry
  bool bundled = false;        // it comes inside another's tarball
};

// Where the URL has a registry's layout, the name and version are the URL's: those are what would be fetched.
void add_npm(Packages& out, const NpmEntry& entry);

// One for each hash of the strongest algorithm. Failing those, a URL's fragment may be a SHA-1.
std::vector<LockedFile> npm_files(uint32_t line, std::string_view url, std::string_view integrity);

// The halves of "name@rest" or "@scope/name@rest".
std::pair<std::string_view, std::string_view> split_npm_name(std::string_view text);

}  // namespace ng::lockfile
