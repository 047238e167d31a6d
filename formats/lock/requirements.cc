// pip's requirements files, with a pin and hashes for each entry.
#include <absl/strings/ascii.h>
#include <fmt/format.h>

#include <algorithm>

#include "common/text.h"
#include "formats/lock/entries.h"

namespace ng::lockfile {
namespace {

constexpr std::string_view kPinFix =
    "write the file with `pip-compile --generate-hashes` or `uv pip compile --generate-hashes`";

// One line, with those that continue it.
struct Requirement {
  uint32_t line = 0;
  std::string text;    // what precedes the options
  std::string option;  // the latest, until its argument comes
  bool in_options = false;
  std::vector<LockedFile> files;

  void add_word(std::string_view word, uint32_t at) {
    if (line == 0) line = at;
    if (word.starts_with('-')) {
      in_options = true;
      const size_t end = word.starts_with("--") ? word.find('=') : 2;
      option = word.substr(0, end);
      if (option == "-r" || option == "-c" || option == "--requirement" || option == "--constraint") {
        throw Fault(at, option + " names another file", "leave the line out, and give each file its own --lock");
      }
      if (end >= word.size()) return;
      word.remove_prefix(word[end] == '=' ? end + 1 : end);
    }
    if (option == "--hash") {
      if (files.size() == bound::kLockedFiles) throw Fault(at, "too many hashes", "is it the right file?");
      files.push_back({"", hex_digest(at, word)});
      if (files.back().digest.empty()) throw Fault(at, "this hash is not sha256, sha384 or sha512", kPinFix);
    } else if (!in_options || option == "-e" || option == "--editable") {
      text.append(word) += ' ';
    } else if (option.empty() && !text.empty()) {
      throw Fault(at, "expected an option, such as --hash");
    }
    option.clear();
  }
};

size_t end_of_name(std::string_view text) {
  const auto is_in_name = [](char c) { return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.'; };
  return std::ranges::find_if_not(text, is_in_name) - text.begin();
}

void add_url_requirement(Requirement& entry, std::string_view name, std::string_view url, Packages& out) {
  if (url.ends_with(';')) url.remove_suffix(1);
  if (url.find("://") == kNotFound || url.starts_with("file:")) return;
  const std::string_view fragment = after(url, "#");
  if (name.empty()) name = before(before(after(fragment, "egg="), "&"), "[");
  if (name.empty()) throw Fault(entry.line, "this URL has no package name", "write NAME @ URL");
  if (url.starts_with("git+")) {
    const size_t path = url.find('/', url.find("://") + 3);
    return add_git(out, entry.line, name, "", url.substr(0, url.find('@', path)));
  }
  if (!is_http(url)) throw Fault(entry.line, shown(name) + " comes by neither HTTP nor git", "name an archive of it");
  for (const std::string_view algorithm : kAlgorithms) {
    const std::string_view hex = before(after(fragment, fmt::format("{}=", algorithm)), "&");
    if (entry.files.empty() && !hex.empty()) entry.files.push_back({"", hex_digest(entry.line, algorithm, hex)});
  }
  if (entry.files.empty()) throw Fault(entry.line, shown(name) + " has no --hash", kPinFix);
  if (entry.files.size() > bound::kHashesOfUrl)
    throw Fault(entry.line, fmt::format("more than {} hashes", bound::kHashesOfUrl));
  for (LockedFile& file : entry.files) file.url = download_url(url);
  out.add(entry.line, {std::string(name), "", Source::kUrl, false, std::move(entry.files)});
}

void add_requirement(Requirement& entry, Packages& out) {
  if (entry.option == "--hash") throw Fault(entry.line, "this --hash has no value, so it is cut short or damaged");
  if (entry.text.empty() && !entry.files.empty()) {
    throw Fault(entry.line, "this --hash belongs to no package", "end the line above with a backslash");
  }
  const std::string_view text = trim(entry.text);
  const std::string_view name = text.substr(0, end_of_name(text));
  std::string_view rest = text.substr(name.size());
  if (text.empty() || starts_with_any(text, {".", "/", "file:"}) || starts_with_any(rest, {"/", "\\"})) return;
  if (name.ends_with(".whl") || name.ends_with(".tar.gz")) return;
  if (starts_with_any(rest, {"+", "://"})) return add_url_requirement(entry, "", before(text, " "), out);
  if (name.empty()) throw Fault(entry.line, "expected NAME==VERSION", kPinFix);
  rest = trim(rest);
  if (rest.starts_with('[')) rest = trim(after(rest, "]"));
  if (rest.starts_with('@') && rest.size() > 1) {
    return add_url_requirement(entry, name, before(trim(rest.substr(1)), " "), out);
  }
  rest = trim(before(rest, ";"));
  if (rest.starts_with('(') && rest.ends_with(')')) rest = trim(rest.substr(1, rest.size() - 2));
  const std::string_view version = trim(after(rest, rest.starts_with("===") ? "===" : "=="));
  if (!rest.starts_with("==") || version.empty() || version.find_first_of("*, ") != kNotFound) {
    throw Fault(entry.line, shown(name) + " is not pinned with ==", kPinFix);
  }
  if (entry.files.empty()) throw Fault(entry.line, shown(name) + " has no --hash", kPinFix);
  out.add(entry.line, {std::string(name), std::string(version), Source::kRegistry, true, std::move(entry.files)});
}

}  // namespace

void read_requirements(std::string_view text, Packages& out) {
  Requirement entry;
  for (uint32_t number = 1; !text.empty(); ++number) {
    std::string_view line = trim(before(text, "\n"));
    text = after(text, "\n");
    bool continued = line.ends_with('\\');
    if (continued) line = trim(line.substr(0, line.size() - 1));
    while (!line.empty() && !line.starts_with('#')) {
      const auto is_space = [](char c) { return c == ' ' || c == '\t'; };
      const std::string_view word(line.begin(), std::ranges::find_if(line, is_space));
      entry.add_word(word, number);
      line = trim(line.substr(word.size()));
    }
    continued &= line.empty();
    if (continued && text.empty()) throw Fault(number, "the file is cut short");
    if (continued) continue;
    add_requirement(entry, out);
    entry = {};
  }
}

}  // namespace ng::lockfile
