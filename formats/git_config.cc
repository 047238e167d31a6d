#include "formats/git_config.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <fmt/format.h>

#include <map>
#include <set>

#include "common/limits.h"

namespace ng {
namespace {

class GitConfigReader {
 public:
  explicit GitConfigReader(std::string_view text) : text_(text), at_(text.starts_with("\xef\xbb\xbf") ? 3 : 0) {}

  std::optional<std::vector<GitSetting>> read() && {
    if (text_.find('\0') != std::string_view::npos) return std::nullopt;
    std::vector<GitSetting> settings;
    GitSetting next;
    size_t copied = 0;  // each setting has its own copy of the header
    while (at_ < text_.size()) {
      const size_t begin = at_;
      skip_blanks();
      if (peek() == '[') {
        if (!read_header(next)) return std::nullopt;
        skip_blanks();
        if (peek() == '\n') take();
        next.header = {begin, at_};
      } else if (absl::ascii_isalpha(peek())) {
        if (next.section.empty() || !read_setting(next)) return std::nullopt;
        copied += next.section.size() + (next.subsection ? next.subsection->size() : 0);
        if (copied > 4 * bound::kSettingsBytes) return std::nullopt;
        next.span = {begin, at_};
        settings.push_back(next);
      } else if (peek() == '#' || peek() == ';' || peek() == '\n') {
        while (take() != '\n') continue;
      } else {
        return std::nullopt;
      }
    }
    return settings;
  }

 private:
  // The end of the text reads as the end of a line.
  char peek() const { return at_ >= text_.size() || text_.substr(at_).starts_with("\r\n") ? '\n' : text_[at_]; }
  char take() {
    const char next = peek();
    at_ = std::min(text_.size(), at_ + (text_.substr(at_).starts_with("\r\n") ? 2 : 1));
    return next;
  }
  static bool is_blank(char c) { return c == ' ' || c == '\t' || c == '\r'; }
  void skip_blanks() {
    while (is_blank(peek())) take();
  }
  std::string take_word(char also) {
    std::string word;
    while (absl::ascii_isalnum(peek()) || peek() == '-' || peek() == also) word += absl::ascii_tolower(take());
    return word;
  }

  bool read_header(GitSetting& into) {
    take();
    into.section = take_word('.');
    into.subsection.reset();
    if (const size_t dot = into.section.find('.'); dot != std::string::npos) {  // the older [section.subsection]
      into.subsection = into.section.substr(dot + 1);
      into.section.erase(dot);
    }
    if (is_blank(peek())) {
      skip_blanks();
      if (take() != '"') return false;
      into.subsection = into.subsection ? *into.subsection + "." : "";
      for (char c = take(); c != '"'; c = take()) {
        if (c == '\\') c = take();
        if (c == '\n') return false;
        *into.subsection += c;
      }
    }
    return take() == ']' && !into.section.empty();
  }

  bool read_setting(GitSetting& into) {
    into.key = take_word('-');
    into.value.reset();
    skip_blanks();
    if (const char c = take(); c != '=') return c == '\n';
    std::string& value = into.value.emplace();
    std::string blanks;
    bool is_quoted = false;
    bool is_comment = false;
    for (char c = take(); c != '\n'; c = take()) {
      is_comment |= !is_quoted && (c == '#' || c == ';');
      if (is_comment) continue;
      if (is_blank(c) && !is_quoted) {
        if (!value.empty()) blanks += c;
        continue;
      }
      value += std::exchange(blanks, "");
      if (c == '"') {
        is_quoted = !is_quoted;
      } else if (c != '\\') {
        value += c;
      } else if (c = take(); c != '\n') {
        const size_t known = std::string_view("ntb\\\"").find(c);
        if (known == std::string_view::npos) return false;
        value += "\n\t\b\\\""[known];
      }
    }
    return !is_quoted;
  }

  std::string_view text_;
  size_t at_;
};

std::string git_escaped(const std::string& text) { return absl::StrReplaceAll(text, {{"\\", "\\\\"}, {"\"", "\\\""}}); }

std::string git_header(const GitSetting& setting) {
  if (!setting.subsection) return fmt::format("[{}]\n", setting.section);
  return fmt::format("[{} \"{}\"]\n", setting.section, git_escaped(*setting.subsection));
}

std::string git_line(const GitSetting& setting) {
  if (!setting.value) return fmt::format("\t{}\n", setting.key);
  const std::string& value = *setting.value;
  const bool needs_quotes =
      value.starts_with(' ') || value.ends_with(' ') || value.find_first_of("#;\r") != std::string::npos;
  return fmt::format("\t{0} = {1}{2}{1}\n", setting.key, needs_quotes ? "\"" : "",
                     absl::StrReplaceAll(git_escaped(value), {{"\n", "\\n"}, {"\t", "\\t"}, {"\b", "\\b"}}));
}

}  // namespace

std::string GitSetting::name() const { return section + (subsection ? "." + *subsection : "") + "." + key; }
std::string GitSetting::pattern() const { return section + (subsection ? ".*." : ".") + key; }

std::optional<std::vector<GitSetting>> parse_git_config(std::string_view text) { return GitConfigReader(text).read(); }

std::optional<std::string> edit_git_config(std::string text, const std::function<bool(const GitSetting&)>& is_removed,
                                           const std::vector<GitSetting>& added) {
  if (!text.empty() && !text.ends_with('\n')) text += '\n';
  const auto settings = parse_git_config(text);
  if (!settings) return std::nullopt;
  std::map<std::string, const GitSetting*> last_under;  // by header
  std::set<size_t> headers_in_use;
  for (const GitSetting& setting : *settings) {
    last_under[git_header(setting)] = &setting;
    if (!is_removed(setting)) headers_in_use.insert(setting.header.begin);
  }
  std::map<const GitSetting*, std::string> inserted;
  std::string appended;
  std::string appended_under;
  for (const GitSetting& setting : added) {
    const std::string header = git_header(setting);
    if (const auto last = last_under.find(header); last != last_under.end()) {
      inserted[last->second] += git_line(setting);
      headers_in_use.insert(last->second->header.begin);
    } else {
      appended += (std::exchange(appended_under, header) == header ? "" : header) + git_line(setting);
    }
  }
  std::string out;
  size_t copied = 0;
  const auto leave_out = [&](const GitSetting::Span& span) {
    if (span.begin >= copied) out.append(text, copied, span.begin - copied);
    copied = std::max(copied, span.end);
  };
  for (const GitSetting& setting : *settings) {
    if (!headers_in_use.contains(setting.header.begin)) leave_out(setting.header);
    leave_out(is_removed(setting) ? setting.span : GitSetting::Span{setting.span.end, setting.span.end});
    if (const auto lines = inserted.find(&setting); lines != inserted.end()) out += lines->second;
  }
  return out.append(text, copied) + appended;
}

}  // namespace ng
