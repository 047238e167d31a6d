#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <initializer_list>

#include "formats/lock/fault.h"
#include "formats/lock/lock_file.h"
#include "formats/lock/tree.h"

// What the readers of all formats share. What is wrong with a text is thrown as a Fault.
namespace ng::lockfile {

using Source = LockedPackage::Source;
using Names = absl::flat_hash_set<std::string_view>;
using Index = absl::flat_hash_map<std::string, const Value*>;
inline constexpr size_t kNotFound = std::string_view::npos;

// Collects a file's packages within the bounds, and without repeats.
class Packages {
 public:
  void add(uint32_t line, LockedPackage package);
  void add_alias(uint32_t line, std::string_view name);  // whose index is asked for, though it is no package
  std::vector<LockedPackage> take() { return std::move(packages_); }

 private:
  void keep(uint32_t line, LockedPackage package);

  std::vector<LockedPackage> packages_;
  absl::flat_hash_map<size_t, size_t> latest_;  // by a hash of the name and version
  size_t files_ = 0;
};

// Each takes text with LF line endings.
void read_npm(std::string_view text, Packages& out);
void read_bun(std::string_view text, Packages& out);
void read_pnpm(std::string_view text, Packages& out);
void read_yarn(std::string_view text, Packages& out);
void read_requirements(std::string_view text, Packages& out);
void read_uv(std::string_view text, Packages& out);
void read_pylock(std::string_view text, Packages& out);
void read_poetry(std::string_view text, Packages& out);
void read_cargo(std::string_view text, Packages& out);
void read_go_sum(std::string_view text, Packages& out);

// As decode_mixed_text(), but most files need no change and so no copy. Throws Error.
std::string_view as_text(std::string_view bytes, std::string& storage, const std::string& path);

// Text of the file, for a message: printable, and without the credentials of URLs.
std::string shown(std::string_view text);
inline std::string_view before(std::string_view text, std::string_view separator) {  // all of it if there is none
  return text.substr(0, text.find(separator));
}
inline std::string_view after(std::string_view text, std::string_view separator) {  // empty if there is none
  const size_t at = text.find(separator);
  return at == kNotFound ? std::string_view() : text.substr(at + separator.size());
}
bool starts_with_digit(std::string_view text);
bool starts_with_any(std::string_view text, std::initializer_list<std::string_view> prefixes);

// The text of a member that must be there.
std::string_view required(const Value& table, std::string_view key);
// The members of a table, which may be absent but nothing else.
const Value& table_at(const Value& parent, std::string_view key);
// The member's text up to its first dot, which must be a number in this range.
uint64_t format_version(const Value& table, std::string_view key, uint64_t oldest, uint64_t newest);
[[noreturn]] void refuse_missing(uint32_t line, std::string_view name);

// As LockedFile::digest, or empty if the gate does not know the algorithm.
std::string hex_digest(uint32_t line, std::string_view algorithm, std::string_view hex);
std::string hex_digest(uint32_t line, std::string_view algorithm_colon_hex);
// The algorithms that the gate knows, the strongest first.
inline constexpr std::string_view kAlgorithms[] = {"sha512", "sha384", "sha256", "sha1"};

bool is_http(std::string_view url);
std::string percent_decoded(std::string_view text);
// Without its login and fragment.
std::string download_url(std::string_view url);
// Takes "git+https://…", "git@host:path", "github:owner/name" and so on, with any query and fragment.
// A repository on the local disk is left out.
void add_git(Packages& out, uint32_t line, std::string_view name, std::string_view version, std::string_view location);

}  // namespace ng::lockfile
