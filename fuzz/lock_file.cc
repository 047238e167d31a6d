#include "formats/lock/lock_file.h"

#include <algorithm>

#include "common/error.h"
#include "common/limits.h"
#include "formats/lock/osv.h"
#include "fuzz/fuzz.h"

namespace ng {
namespace {

bool is_printable(std::string_view text) {
  return std::ranges::all_of(text, [](char c) { return c >= ' ' && c <= '~'; });
}

void fuzz_advisories(std::string_view bytes) {
  const std::vector<LockFile> locks{{"n", "npm", {{"a", "1.0.0-rc.1"}, {"a", "odd"}, {"a", ""}}},
                                    {"p", "pypi", {{"a", "1!1.0"}, {"a", ""}}}};
  lockfile::MaliciousSearch search(locks);
  search.read(bytes, "osv");
  for (const std::string& finding : search.findings()) expect(search.records() > 0 && is_printable(finding));
}

void fuzz_lock(std::string_view bytes, const std::string& name) {
  const LockFile lock = read_lock_file(bytes, name);
  for (const LockedPackage& package : lock.packages) {
    const bool in_registry = package.source == LockedPackage::Source::kRegistry;
    expect(!package.name.empty() && package.name.size() <= bound::kPackageNameBytes);
    const bool is_alias = package.indexed && package.files.empty();  // nothing of it can be downloaded
    expect(in_registry ? !package.version.empty() || is_alias : !package.indexed);
    for (const auto& [url, digest] : package.files) {
      expect(url.find('#') == std::string::npos);
      expect(digest.find_first_not_of("0123456789abcdef", digest.find(':') + 1) == std::string::npos);
    }
  }
  if (bytes.find_first_of({"\r\0\xfe\xff", 4}) != std::string_view::npos || bytes.starts_with('\xef')) return;
  std::string windows = "\xef\xbb\xbf";
  for (const char c : bytes) windows += c == '\n' ? "\r\n" : std::string(1, c);
  try {
    expect(read_lock_file(windows, name) == lock);
  } catch (const Error&) {
    expect(false);
  }
}

}  // namespace

// The first line is the file's name, or "osv" for advisories.
void fuzz(std::string_view input) {
  const std::string name(input.substr(0, input.find('\n')));
  const std::string_view bytes = input.substr(std::min(name.size() + 1, input.size()));
  try {
    name == "osv" ? fuzz_advisories(bytes) : fuzz_lock(bytes, name);
  } catch (const Error& error) {
    expect(is_printable(error.what()));
  }
}

}  // namespace ng
