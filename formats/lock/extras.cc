#include "formats/lock/extras.h"

#include <algorithm>
#include <map>

#include "common/error.h"
#include "common/limits.h"
#include "common/text.h"
#include "formats/spelling.h"

namespace ng {
namespace {

LockedPackage extra_package(std::string_view text, std::string_view ecosystem) {
  const size_t equals = text.find("==");
  const size_t end = std::min({equals, text.find('@', 1), text.size()});
  LockedPackage package{.name = std::string(trim(text.substr(0, end))), .indexed = true, .files = {{}}};
  if (end < text.size()) package.version = trim(text.substr(end + (end == equals ? 2 : 1)));
  if (package.name.empty() || package.name.find_first_of("<>=[], ") != std::string::npos) {
    throw Error("--lock-extra {}: write one package's name, alone or as NAME@VERSION", printable(text));
  }
  const bool exact = !package.version.ends_with(".x") &&
                     std::ranges::any_of(package.version.substr(0, 2), [](char c) { return c >= '0' && c <= '9'; }) &&
                     package.version.find_first_of("^~<>=*| ") == std::string::npos;
  if (!exact && (end < text.size() || ecosystem == "cargo" || ecosystem == "go")) {
    throw Error("--lock-extra {}: it needs one exact version; write it like {}@{}1.2.3", printable(text),
                printable(package.name), ecosystem == "go" ? "v" : "");
  }
  return package;
}

}  // namespace

std::vector<LockFile> read_lock_extras(const std::vector<std::string>& extras, std::span<const LockFile> locks) {
  if (extras.size() > bound::kLockExtras) {
    throw Error("--lock-extra can be given {} times; put the packages in a lock file", bound::kLockExtras);
  }
  std::map<std::string, LockFile> added;
  for (const LockFile& lock : locks) added[lock.ecosystem] = {"--lock-extra", lock.ecosystem};
  std::vector<std::string> known;
  known.reserve(added.size());
  for (const auto& [ecosystem, lock] : added) known.push_back(ecosystem);
  for (const std::string& extra : extras) {
    const std::string_view text = trim(extra);
    const size_t colon = text.find(':');
    const bool plain = colon == std::string_view::npos;
    const auto found = plain ? added.begin() : added.find(lower(text.substr(0, colon)));
    if (found == added.end() || (plain && added.size() > 1)) {
      throw Error("--lock-extra {}: say which lock it adds to; write ECOSYSTEM:NAME, with one of {}", printable(text),
                  join(known));
    }
    found->second.packages.push_back(extra_package(plain ? text : text.substr(colon + 1), found->first));
  }
  std::vector<LockFile> all;
  for (auto& [ecosystem, lock] : added) {
    if (!lock.packages.empty()) all.push_back(std::move(lock));
  }
  return all;
}

}  // namespace ng
