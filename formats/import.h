#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace ng {

// One entry of another tool's allowlist, and what it is in ours.
struct Imported {
  enum class Fit : uint8_t { kSame, kNarrower, kWider, kSkipped };

  int line = 0;
  std::string text;
  std::vector<std::string> targets;
  bool deny = false;
  Fit fit = Fit::kSame;
  std::string note;
  std::string group;    // the job or policy that it is for
  std::string request;  // a pattern, if it is for one path

  // Wider outweighs narrower, and skipped outweighs both. Notes add up.
  Imported& mark(Fit other, std::string_view why);
};

struct Import {
  std::vector<Imported> entries;
  std::string policy;
};

struct NamedFile {
  std::string path;
  std::string bytes;
};

struct ImportOptions {
  std::string format;
  std::string path;   // for messages only
  std::string group;  // only this job or policy
  bool allow_wider = false;
  // The files that a path or pattern in the allowlist names. Throws Error if there is none.
  std::function<std::vector<NamedFile>(const std::string&)> read_files;
};

std::vector<std::string> import_formats();
// Unless `allow_wider`, the policy allows nothing that the source does not. Throws Error.
Import import_allowlist(std::string_view bytes, const ImportOptions& options);

// The readers of the formats. They take decode_text()'s result, and leave checking the targets to the caller.
std::vector<Imported> read_plain_list(std::string_view text, const ImportOptions& options);
std::vector<Imported> read_gh_aw_firewall(std::string_view text, const ImportOptions& options);
std::vector<Imported> read_dnsmasq(std::string_view text, const ImportOptions& options);
std::vector<Imported> read_squid(std::string_view text, const ImportOptions& options);
std::vector<Imported> read_harden_runner(std::string_view text, const ImportOptions& options);
std::vector<Imported> read_sandbox_runtime(std::string_view text, const ImportOptions& options);
std::vector<Imported> read_cilium(std::string_view text, const ImportOptions& options);

// Whether a template or a shell would put something in its place, as for ${{ vars.HOSTS }} or $HOST.
bool has_expression(std::string_view text);
// Whether it has the form of a host, a range or a URL, and not that of a word in a sentence.
bool looks_like_a_host(std::string_view word);
// A name of gh-aw-firewall's, which covers those below it.
Imported with_subdomains(int line, const std::string& word, bool deny);
std::vector<Imported> read_gh_aw_settings(std::string_view text, const ImportOptions& options);

// The words of a line, up to a # that starts one. An expression is never split.
std::vector<std::string> words_of(std::string_view line, std::string_view separators = " \t");

}  // namespace ng
