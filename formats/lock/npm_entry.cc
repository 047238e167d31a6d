#include "formats/lock/npm_entry.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <fmt/format.h>

#include <algorithm>

#include "common/text.h"

namespace ng::lockfile {
namespace {

std::string_view pop_segment(std::string_view& path) {
  const size_t slash = path.rfind('/');
  const std::string_view last = path.substr(slash + 1);
  path = path.substr(0, slash == kNotFound ? 0 : slash);
  return last;
}

// …/NAME/-/…NAME-VERSION.tgz, or GitHub Packages' …/download/@SCOPE/NAME/VERSION/HASH.
bool name_from_registry_url(std::string_view url, LockedPackage& package) {
  const std::string decoded = percent_decoded(before(before(after(url, "://"), "#"), "?"));
  std::string_view path = decoded;
  const std::string_view file = pop_segment(path);
  const size_t dash = decoded.rfind("/-/");
  std::string_view version;
  if (dash == kNotFound) {
    version = pop_segment(path);
  } else {
    path = path.substr(0, dash);
  }
  const std::string_view name = pop_segment(path);
  const std::string_view scope = pop_segment(path);
  if (dash == kNotFound) {
    if (!scope.starts_with('@') || pop_segment(path) != "download") return false;
  } else if (file.starts_with(name) && file.ends_with(".tgz") && file.substr(name.size()).starts_with('-')) {
    version = file.substr(name.size() + 1, file.size() - name.size() - 5);
  }
  if (name.empty() || scope.empty() || !starts_with_digit(version)) return false;
  package.name = scope.starts_with('@') ? fmt::format("{}/{}", scope, name) : std::string(name);
  package.version = version;
  return true;
}

bool is_git(std::string_view location) {
  if (is_http(location)) {
    const std::string_view place = before(after(location, "://"), "#");
    return place.ends_with(".git") || location.find("#commit=") != kNotFound ||
           (starts_with_any(place, {"github.com/", "gitlab.com/", "bitbucket.org/"}) &&
            std::ranges::count(place, '/') == 2);
  }
  return starts_with_any(location, {"git+", "git:", "git@", "ssh:", "github:", "gitlab:", "bitbucket:"});
}

}  // namespace

std::vector<LockedFile> npm_files(uint32_t line, std::string_view url, std::string_view integrity) {
  std::vector<LockedFile> files;
  for (const std::string_view algorithm : kAlgorithms) {
    for (std::string_view rest = integrity; !rest.empty(); rest = after(rest, " ")) {
      const std::string_view hash = before(before(rest, " "), "?");
      if (before(hash, "-") != algorithm) continue;
      const std::string_view base64 = after(hash, "-");
      std::string bytes;
      const size_t size = algorithm == "sha1" ? 20 : *parse_number(algorithm.substr(3)) / 8;
      if (!absl::Base64Unescape({base64.data(), base64.size()}, &bytes) || bytes.size() != size) {
        throw Fault(line, fmt::format("this {} hash is not {} bytes in base64, so it is cut short or damaged",
                                      algorithm, size));
      }
      if (files.size() == bound::kHashesOfUrl)
        throw Fault(line, fmt::format("more than {} hashes", bound::kHashesOfUrl));
      files.push_back({download_url(url), absl::StrCat(std::string(algorithm), ":", absl::BytesToHexString(bytes))});
    }
    if (!files.empty()) return files;
  }
  if (!integrity.empty() && after(integrity, "-").empty())
    throw Fault(line, "this `integrity` is cut short or damaged");
  const std::string_view fragment = after(url, "#");
  return {{download_url(url), fragment.size() == 40 ? hex_digest(line, "sha1", fragment) : ""}};
}

void add_npm(Packages& out, const NpmEntry& entry) {
  const std::string_view url = entry.resolved;
  LockedPackage package{.name = std::string(entry.name), .version = std::string(entry.version)};
  if (entry.bundled) {
    package.indexed = entry.indexed;
    if (starts_with_digit(entry.version)) out.add(entry.line, std::move(package));
  } else if (is_git(url)) {
    add_git(out, entry.line, entry.name, entry.version, url);
  } else if (url.empty() || is_http(url)) {
    if (!url.empty() && !name_from_registry_url(url, package)) package.source = Source::kUrl;
    package.indexed = entry.indexed && package.source == Source::kRegistry;
    package.files = npm_files(entry.line, url, entry.integrity);
    out.add(entry.line, std::move(package));
  } else if (url.find(':') != kNotFound &&
             !starts_with_any(url, {"file:", "link:", "workspace:", "portal:", "exec:", "root:", ".", "/"})) {
    throw Fault(entry.line,
                fmt::format("{} comes by the unknown protocol {}", shown(entry.name), shown(before(url, ":"))),
                "take it from a registry, a URL, git or a folder");
  }
}

std::pair<std::string_view, std::string_view> split_npm_name(std::string_view text) {
  const size_t at = text.find('@', 1);
  return {text.substr(0, at), at == kNotFound ? std::string_view() : text.substr(at + 1)};
}

}  // namespace ng::lockfile
