#include "policies/package.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>

#include <algorithm>

#include "common/limits.h"
#include "common/text.h"

namespace ng {
namespace {

using Words = std::vector<std::string_view>;

bool cut_suffix(std::string_view& text, std::string_view suffix) {
  if (!text.ends_with(suffix)) return false;
  text.remove_suffix(suffix.size());
  return true;
}

// @scope/name, or @scope/name/-/name-1.0.0.tgz
Package npm_package(const Words& path) {
  const size_t last = path[0].starts_with('@') && path.size() > 1 ? 1 : 0;
  Package package{.name = last == 0 ? std::string(path[0]) : std::string(path[0]).append("/").append(path[1])};
  if (path.size() == last + 1) return package;
  std::string_view file = path.back();
  if (!cut_suffix(file, ".tgz") || !file.starts_with(std::string(path[last]) + '-')) return {};
  package.version = file.substr(path[last].size() + 1);
  return package;
}

// name/, name/1.0/json, or a wheel or sdist anywhere
Package pypi_package(const Words& path) {
  std::string_view file = path.back();
  cut_suffix(file, ".metadata");
  Package package;
  if (cut_suffix(file, ".whl")) {
    const Words parts = split(file, '-');
    if (parts.size() > 1) package = {.name = std::string(parts[0]), .version = std::string(parts[1])};
  } else if (cut_suffix(file, ".tar.gz") || cut_suffix(file, ".zip")) {
    const size_t dash = file.rfind('-');
    if (dash != file.npos) package = {"", std::string(file.substr(0, dash)), std::string(file.substr(dash + 1))};
  } else if (path.size() > 1 && (file == "json" || (file.empty() && path.size() == 2))) {
    package = {.name = std::string(path[0]), .version = std::string(path.size() == 3 ? path[1] : "")};
  }
  package.name = absl::StrReplaceAll(lower(package.name), {{"_", "-"}, {".", "-"}});
  return package;
}

// na/me/name, or name/1.0.0/download
Package cargo_package(const Words& path) {
  if (path.size() < 2) return {};
  if (path.back() != "download" || path.size() < 3 || path.end()[-2].size() < 3) return {"", std::string(path.back())};
  return {"", std::string(path.end()[-3]), std::string(path.end()[-2])};
}

// example.com/!module/@v/v1.0.0.zip
Package go_package(std::string_view path) {
  std::string plain;
  for (size_t at = 0; at < path.size(); ++at) {
    plain += path[at] == '!' && at + 1 < path.size() ? absl::ascii_toupper(path[++at]) : path[at];
  }
  const size_t end = plain.find("/@");
  const size_t dot = plain.rfind('.');
  if (end == std::string::npos) return {};
  const bool has_version = plain.compare(end, 4, "/@v/") == 0 && dot != std::string::npos && dot > end;
  return {"", plain.substr(0, end), has_version ? plain.substr(end + 4, dot - end - 4) : ""};
}

std::string decoded_path(const Link& link) {
  return lock_key("", std::string_view(link.target).substr(0, link.target.find('?')));
}

bool is_plain_word(std::string_view text) {
  const auto fits = [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("@/._+-").find(c) != std::string::npos;
  };
  return text.size() <= bound::kPackageNameBytes && !text.starts_with('-') && std::ranges::all_of(text, fits);
}

}  // namespace

std::string Package::url() const {
  std::string out;
  out.reserve(name.size() + version.size() + sizeof "pkg:golang/%40@");
  out.append("pkg:").append(ecosystem == "go" ? "golang" : std::string_view(ecosystem)) += '/';
  const auto append = [&](std::string_view text) {
    for (const char c : text) {
      const bool plain = absl::ascii_isalnum(c) || c == '-' || c == '.' || c == '/' || c == '_' || c == '~';
      plain ? out += c : out += {'%', "0123456789ABCDEF"[(c >> 4) & 15], "0123456789ABCDEF"[c & 15]};
    }
  };
  append(name);
  if (!version.empty()) out += '@';
  append(version);
  return out;
}

std::string crate_folder(const std::string& name) {
  if (name.size() < 3) return std::to_string(name.size());
  return name.size() == 3 ? "3/" + name.substr(0, 1) : name.substr(0, 2) + '/' + name.substr(2, 2);
}

std::string_view ecosystem_of(std::string_view url) {
  const std::string_view type = url.substr(0, url.find('/')).substr(std::min(url.size(), sizeof "pkg"));
  return type == "golang" ? "go" : type;
}

std::string version_of_file(std::string_view ecosystem, const Link& file) {
  const std::string whole = decoded_path(file);
  Words path = split(whole, '/');
  if (path.size() > 3) path.erase(path.begin(), path.end() - 3);
  const std::string version = (ecosystem == "npm" ? npm_package(path) : pypi_package(path)).version;
  return is_plain_word(version) && version.find_first_of("@/") == std::string::npos ? version : "";
}

std::optional<Package> package_at(const LockIndex& lock, const Link& request) {
  const std::string whole = decoded_path(request);
  std::optional<Package> best;
  size_t longest = 0;
  for (const LockedRegistry* registry : lock.registries_at(request.host, request.port)) {
    for (const std::string& base : registry->bases) {
      const std::string start = lock_key("", base) + '/';
      if (!whole.starts_with(start) || start.size() <= longest) continue;
      const std::string_view path = std::string_view(whole).substr(start.size());
      const std::string& ecosystem = registry->ecosystem;
      Package package = ecosystem == "npm"     ? npm_package(split(path, '/'))
                        : ecosystem == "pypi"  ? pypi_package(split(path, '/'))
                        : ecosystem == "cargo" ? cargo_package(split(path, '/'))
                                               : go_package(path);
      if (package.name.empty() || !is_plain_word(package.name) || !is_plain_word(package.version)) continue;
      package.ecosystem = ecosystem;
      best = std::move(package);
      longest = start.size();
    }
  }
  return best;
}

}  // namespace ng
