#include "formats/package_url.h"

#include <absl/strings/ascii.h>

#include <algorithm>

#include "common/limits.h"
#include "policies/request.h"

namespace ng {
namespace {

bool is_alphanumeric_or(std::string_view text, std::string_view others) {
  return std::ranges::all_of(text, [&](char c) { return absl::ascii_isalnum(c) || others.find(c) != others.npos; });
}

std::optional<std::string> package_url_part(std::string_view text) {
  auto part = percent_decode(text);
  const bool fits = part && part->size() <= bound::kPackageNameBytes && std::ranges::all_of(*part, absl::ascii_isprint);
  return fits ? part : std::nullopt;
}

}  // namespace

std::optional<PackageUrl> PackageUrl::parse(std::string_view text) {
  if (!text.starts_with("pkg:") || !is_alphanumeric_or(text, ":/@%?=&#.-_~+!*'()")) return std::nullopt;
  text = text.substr(0, text.find_first_of("?#")).substr(4);
  const size_t slash = text.find('/');
  if (slash == 0 || slash == text.npos || !is_alphanumeric_or(text.substr(0, slash), ".-")) return std::nullopt;
  const std::string_view rest = text.substr(slash + 1);
  const size_t at = rest.find('@', 1);
  const auto name = package_url_part(rest.substr(0, at));
  const auto version = package_url_part(at == rest.npos ? "" : rest.substr(at + 1));
  if (!name || name->empty() || !version) return std::nullopt;
  return PackageUrl{std::string(text.substr(0, slash)), *name, *version};
}

std::string PackageUrl::text() const {
  return (type == "golang" ? "go" : type) + ":" + name + (version.empty() ? "" : "@" + version);
}

std::string PackageUrl::extra_flag() const {
  if (type != "npm" && type != "pypi" && type != "cargo" && type != "golang") return "";
  const std::string_view unscoped = std::string_view(name).substr(type == "npm" && name.starts_with('@') ? 1 : 0);
  if (!is_alphanumeric_or(unscoped, "/.-_~") || !is_alphanumeric_or(version, ".-_+!")) return "";
  const bool lacks_version = version.empty() && (type == "cargo" || type == "golang");
  const std::string word = text() + (lacks_version ? "@VERSION" : "");
  return "--lock-extra " + (word.find_first_of("~!") == word.npos ? word : "'" + word + "'");
}

}  // namespace ng
