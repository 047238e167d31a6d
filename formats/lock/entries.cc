#include "formats/lock/entries.h"

#include <absl/strings/ascii.h>
#include <fmt/format.h>

#include <algorithm>

#include "common/error.h"
#include "common/text.h"
#include "formats/text_file.h"
#include "formats/tool_settings.h"
#include "policies/request.h"

namespace ng::lockfile {

void Packages::add(uint32_t line, LockedPackage package) {
  const bool lacks_version = !package.name.empty() && package.version.empty() && package.source == Source::kRegistry;
  if (lacks_version) throw Fault(line, "this entry has no version");
  keep(line, std::move(package));
}

void Packages::add_alias(uint32_t line, std::string_view name) {
  keep(line, {.name = std::string(name), .indexed = true});
}

void Packages::keep(uint32_t line, LockedPackage package) {
  const auto refuse_past = [&](size_t count, size_t most, std::string_view what) {
    if (count > most) throw Fault(line, fmt::format("more than {} {}", most, what), "is it the right file?");
  };
  if (package.name.empty()) throw Fault(line, "this entry has no name");
  refuse_past(std::max(package.name.size(), package.version.size()), bound::kPackageNameBytes,
              "bytes in a name or version");
  for (const LockedFile& file : package.files) refuse_past(file.url.size(), bound::kLinkBytes, "bytes in a URL");
  const auto [latest, is_new] = latest_.try_emplace(absl::HashOf(package.name, package.version));
  if (!is_new && packages_[latest->second] == package) return;
  latest->second = packages_.size();
  refuse_past(packages_.size() + 1, bound::kLockedPackages, "packages");
  refuse_past(files_ += package.files.size(), bound::kLockedFiles, "files");
  packages_.push_back(std::move(package));
}

std::string_view as_text(std::string_view bytes, std::string& storage, const std::string& path) {
  if (bytes.empty() ||
      (absl::ascii_isascii(bytes[0]) && bytes.find('\r') == kNotFound && bytes.find('\0') == kNotFound)) {
    return bytes;
  }
  try {
    return storage = decode_mixed_text(bytes);
  } catch (const Error& error) {
    throw Error("{}: {}", path, error.what());
  }
}

std::string shown(std::string_view text) {
  return text.size() > bound::kLinkBytes ? "(too long to show)" : printable(without_tokens(text), 128);
}

bool starts_with_digit(std::string_view text) { return !text.empty() && absl::ascii_isdigit(text[0]); }

bool starts_with_any(std::string_view text, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [&](std::string_view prefix) { return text.starts_with(prefix); });
}

std::string_view required(const Value& table, std::string_view key) {
  const std::string_view text = table[key].text;
  if (text.empty()) throw Fault(std::max(table.line, 1U), fmt::format("`{}` is missing here", key));
  return text;
}

const Value& table_at(const Value& parent, std::string_view key) {
  const Value& table = parent[key];
  if (table && table.kind != Value::Kind::kTable) throw Fault(table.line, fmt::format("`{}` is not a table", key));
  return table;
}

uint64_t format_version(const Value& table, std::string_view key, uint64_t oldest, uint64_t newest) {
  const std::string_view text = required(table, key);
  const auto number = parse_number(before(text, "."));
  if (number && *number >= oldest && *number <= newest) return *number;
  throw Fault(table[key].line, fmt::format("{} {} is unknown", key, shown(text)),
              fmt::format("write the file in version {}{}, or update namegate",
                          oldest < newest ? fmt::format("{} to ", oldest) : "", newest));
}

void refuse_missing(uint32_t line, std::string_view name) {
  throw Fault(line,
              fmt::format("{} is needed but has no entry, so the file is cut short or badly merged", shown(name)));
}

std::string hex_digest(uint32_t line, std::string_view algorithm, std::string_view hex) {
  static constexpr auto kLowerHex = [] {  // NUL for any other byte
    std::array<char, 256> table{};
    for (const char c : std::string_view("0123456789abcdef")) table[c] = table[c >= 'a' ? c - 'a' + 'A' : c] = c;
    return table;
  }();
  if (std::ranges::find(kAlgorithms, algorithm) == std::end(kAlgorithms)) return "";
  const size_t digits = algorithm == "sha1" ? 40 : *parse_number(algorithm.substr(3)) / 4;
  std::string digest(algorithm.size() + 1 + digits, ':');
  char* next = std::ranges::copy(algorithm, digest.data()).out + 1;
  for (const char c : hex.substr(0, digits)) *next++ = kLowerHex[static_cast<uint8_t>(c)];
  if (digest.find('\0') != kNotFound || hex.size() != digits) {
    throw Fault(line,
                fmt::format("this {} hash is not {} hex digits, so it is cut short or damaged", algorithm, digits));
  }
  return digest;
}

std::string hex_digest(uint32_t line, std::string_view algorithm_colon_hex) {
  const std::string_view hex = after(algorithm_colon_hex, ":");
  if (hex.empty()) throw Fault(line, "this hash is not ALGORITHM:HEX, so it is cut short or damaged");
  return hex_digest(line, before(algorithm_colon_hex, ":"), hex);
}

bool is_http(std::string_view url) { return url.starts_with("https://") || url.starts_with("http://"); }

std::string percent_decoded(std::string_view text) { return percent_decode(text).value_or(std::string(text)); }

std::string download_url(std::string_view url) {
  url = url.substr(0, url.find('#'));
  if (url.find('@') == kNotFound) return std::string(url);
  const std::string_view rest = after(url, "://");
  const size_t login = before(before(rest, "/"), "?").rfind('@');
  if (login == kNotFound) return std::string(url);
  return fmt::format("{}://{}", before(url, "://"), rest.substr(login + 1));
}

void add_git(Packages& out, uint32_t line, std::string_view name, std::string_view version, std::string_view location) {
  if (location.starts_with("git+")) location.remove_prefix(4);
  if (starts_with_any(location, {"file:", "/", "."})) return;
  std::string url(before(before(location, "#"), "?"));
  if (starts_with_any(url, {"github:", "gitlab:", "bitbucket:"})) {
    url = fmt::format("https://{}.{}/{}", before(url, ":"), url[0] == 'b' ? "org" : "com", after(url, ":"));
  }
  url = download_url(url.find("://") == kNotFound ? "ssh://" + url : url);
  // As in scp, a colon may start the path.
  const std::string_view authority = before(after(url, "://"), "/");
  if (const size_t colon = authority.find(':'); colon != kNotFound && url.starts_with("ssh:") && authority[0] != '[' &&
                                                !parse_number(authority.substr(colon + 1))) {
    url[authority.data() - url.data() + colon] = '/';
  }
  out.add(line, {std::string(name), std::string(version), Source::kGit, false, {{url, ""}}});
}

}  // namespace ng::lockfile
