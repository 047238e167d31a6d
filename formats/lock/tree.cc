#include "formats/lock/tree.h"

#include <fmt/format.h>
#include <unistr.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

#include "formats/lock/fault.h"

namespace ng::lockfile {
namespace {

using Kind = Value::Kind;

// A set of bytes, with the NUL that stands for the end of the text.
struct Stops {
  consteval explicit Stops(std::string_view bytes) {
    has[0] = true;
    for (const char c : bytes) has[static_cast<uint8_t>(c)] = true;
  }
  std::array<bool, 256> has{};
};

class Parser {
 public:
  Parser(std::string_view text, Syntax syntax, const Stream& stream, std::vector<Value>& values,
         std::forward_list<std::string>& unescaped)
      : text_(text), syntax_(syntax), stream_(stream), values_(values), unescaped_(unescaped) {}

  void parse() {
    skip_blank();
    if (syntax_ == Syntax::kJson) {
      inline_value({});
      skip_blank();
    } else if (syntax_ == Syntax::kToml) {
      toml_file();
    } else if (syntax_ == Syntax::kYarn1) {
      block({}, 0);
    } else {
      yaml_file();
    }
    if (!at_end()) expected("the end of the file");
  }

 private:
  // The cursor

  bool at_end() const { return at_ >= text_.size(); }
  char peek(size_t ahead = 0) const { return at_ + ahead < text_.size() ? text_[at_ + ahead] : '\0'; }
  bool blank_at(size_t ahead) const { return peek(ahead) == ' ' || peek(ahead) == '\n' || peek(ahead) == '\0'; }
  bool at_sign(char sign) const { return peek() == sign && blank_at(1); }
  bool at_quote() const { return peek() == '"' || (peek() == '\'' && syntax_ != Syntax::kJson); }
  bool at_comment() const { return peek() == '#' && syntax_ != Syntax::kJson; }
  size_t column() const { return at_ - line_start_; }
  size_t end_of_line() const { return std::min(text_.find('\n', at_), text_.size()); }

  [[noreturn]] void expected(std::string_view what) const {
    if (!at_end()) throw Fault(line_, fmt::format("expected {}", what));
    throw Fault(line_ - (text_.ends_with('\n') ? 1 : 0), "the file is cut short");
  }

  bool take(char c) { return peek() == c && ++at_ > 0; }
  void need(char c) {
    if (!take(c)) expected(fmt::format("'{}'", c));
  }

  std::string_view take_until(const Stops& stops) {
    const size_t start = at_;
    size_t end = start;
    while (end < text_.size() && !stops.has[static_cast<uint8_t>(text_[end])]) ++end;
    at_ = end;
    return text_.substr(start, end - start);
  }

  // As take_until(), for the inside of quotes. Most of a lock file is there, and memchr() is the fastest way through
  // it.
  std::string_view take_short_of(char quote) {
    std::string_view text = text_.substr(at_);
    for (const char stop : {quote, '\n', quote == '"' ? '\\' : quote}) text = text.substr(0, text.find(stop));
    at_ += text.size();
    return text;
  }

  bool take_newline() {
    if (!take('\n')) return false;
    ++line_;
    line_start_ = at_;
    return true;
  }

  void skip_spaces() {
    while (peek() == ' ' || peek() == '\t') ++at_;
  }

  // Also comments and line ends.
  void skip_blank() {
    do {
      skip_spaces();
      if (at_comment()) at_ = end_of_line();
    } while (take_newline());
  }

  void finish_line() {
    skip_spaces();
    if (!at_end() && peek() != '\n' && !at_comment()) expected("the end of the line");
    skip_blank();
  }

  // The tree

  void add(Kind kind, std::string_view key, std::string_view text = {}) {
    if (++added_ > bound::kLockValues) {
      throw Fault(line_, fmt::format("more than {} values", bound::kLockValues), "is it the right file?");
    }
    Value& value = values_.emplace_back();
    value.kind = kind;
    value.key = key;
    value.text = text;
    value.line = line_;
  }

  void open(Kind kind, std::string_view key) {
    if (open_.size() == bound::kLockDepth) {
      throw Fault(line_, fmt::format("more than {} levels of nesting", bound::kLockDepth), "is it the right file?");
    }
    open_.push_back(values_.size());
    add(kind, key);
  }

  void close_to(size_t depth) {
    for (; open_.size() > depth; open_.pop_back()) values_[open_.back()].extent = values_.size() - open_.back();
  }
  void close() { close_to(open_.size() - 1); }

  // Strings

  // After the backslash. YAML's odd spaces and halves of surrogate pairs, which no name or URL has, become U+FFFD.
  void unescape(std::string& out) {
    constexpr std::string_view kReplacement = "\xef\xbf\xbd";
    constexpr std::string_view kNamed = "\"\\/ bfnrte";
    constexpr std::string_view kMeant = "\"\\/ \b\f\n\r\t\x1b";
    if (const size_t named = kNamed.find(peek()); named != std::string_view::npos) {
      out += kMeant[named];
      ++at_;
      return;
    }
    if (syntax_ == Syntax::kYaml && std::string_view("0avN_LP").find(peek()) != std::string_view::npos) {
      out += kReplacement;
      ++at_;
      return;
    }
    const size_t digits = take('x') ? 2 : take('u') ? 4 : take('U') ? 8 : 0;
    const std::string_view hex = text_.substr(at_, digits);
    ucs4_t character = 0;
    if (digits == 0 || std::from_chars(hex.data(), hex.data() + hex.size(), character, 16).ptr != hex.end()) {
      expected("an escape");
    }
    at_ += hex.size();
    std::array<uint8_t, 6> bytes{};
    const int size = u8_uctomb(bytes.data(), character, bytes.size());
    out += size > 0 ? std::string_view(reinterpret_cast<const char*>(bytes.data()), size) : kReplacement;
  }

  std::string_view long_string(char quote) {
    const size_t start = at_ += 3;
    while (peek() != quote || peek(1) != quote || peek(2) != quote || peek(3) == quote) {
      if (quote == '"') take('\\');
      if (at_end()) expected("a closing quote");
      if (!take_newline()) ++at_;
    }
    at_ += 3;
    return text_.substr(start, at_ - 3 - start);
  }

  std::string_view quoted() {
    static constexpr Stops kDouble("\"\\\n");
    static constexpr Stops kSingle("'\n");
    const char quote = peek();
    if (syntax_ == Syntax::kToml && peek(1) == quote && peek(2) == quote) return long_string(quote);
    ++at_;
    const Stops& stops = quote == '"' ? kDouble : kSingle;
    const auto at_doubled = [&] { return syntax_ == Syntax::kYaml && peek() == '\'' && peek(1) == '\''; };
    const std::string_view start = take_short_of(quote);
    if (!at_doubled() && take(quote)) return start;
    std::string& out = unescaped_.emplace_front(start);
    for (;; out += take_until(stops)) {
      if (at_doubled()) {
        out += quote;
        at_ += 2;
      } else if (take(quote)) {
        return out;
      } else if (take('\\')) {
        unescape(out);
      } else if (syntax_ == Syntax::kYaml && take_newline()) {
        skip_spaces();
        out += ' ';
      } else {
        expected("a closing quote");
      }
    }
  }

  // YAML's scalar without quotes. It ends at ": " or " #", and between brackets also at their punctuation.
  std::string_view plain(bool bracketed) {
    static constexpr Stops kInBlock(":#\n");
    static constexpr Stops kInBrackets(":#\n,[]{}");
    if (peek() == '&' || peek() == '*' || peek() == '!') expected("a value with no anchor, alias or tag");
    const size_t start = at_;
    for (;; ++at_) {
      take_until(bracketed ? kInBrackets : kInBlock);
      if (peek() == ':' ? blank_at(1) : peek() != '#' || at_ == start || text_[at_ - 1] == ' ') break;
    }
    const std::string_view text = text_.substr(start, at_ - start);
    if (text.empty()) expected("a value");
    return text.substr(0, text.find_last_not_of(" \t") + 1);
  }

  // Values between brackets, which differ little from one syntax to the next

  void inline_value(std::string_view key) {
    static constexpr Stops kWordEnd(",]}#\n");
    if (peek() == '[' || peek() == '{') return bracketed(key);
    if (at_quote()) return add(Kind::kScalar, key, quoted());
    if (syntax_ == Syntax::kYaml) return add(Kind::kScalar, key, plain(true));
    std::string_view word = take_until(kWordEnd);
    word = word.substr(0, word.find_last_not_of(" \t") + 1);
    if (word == "null") return add(Kind::kAbsent, key);
    const auto is_numeric = [](char c) { return (c >= '0' && c <= '9') || c == '-' || c == '+'; };
    if (word != "true" && word != "false" && (word.empty() || !is_numeric(word[0]) || word.find('"') != word.npos)) {
      expected("a value");
    }
    add(Kind::kScalar, key, word);
  }

  void bracketed(std::string_view key) {
    const bool is_table = text_[at_++] == '{';
    const char closer = is_table ? '}' : ']';
    const size_t outside = open_.size();
    open(is_table ? Kind::kTable : Kind::kList, key);
    for (skip_blank(); !take(closer); skip_blank()) {
      if (!is_table) {
        inline_value({});
      } else if (syntax_ == Syntax::kToml) {
        toml_pair(outside + 1);
      } else {
        if (syntax_ == Syntax::kJson && !at_quote()) expected("a key in quotes");
        const std::string_view name = at_quote() ? quoted() : plain(true);
        skip_blank();
        need(':');
        skip_blank();
        inline_value(name);
      }
      skip_blank();
      if (!take(',') && peek() != closer) expected(fmt::format("',' or '{}'", closer));
    }
    close_to(outside);
  }

  // TOML

  // Reads a dotted key. Of the tables above its last part, those that are open stay so, and the others are opened.
  std::string_view toml_key(size_t depth) {
    static constexpr Stops kKeyEnd(" \t.=[]{},\"'#\n");
    for (;; ++depth) {
      skip_spaces();
      const bool in_quotes = at_quote();
      const std::string_view part = in_quotes ? quoted() : take_until(kKeyEnd);
      if (part.empty() && !in_quotes) expected("a key");
      skip_spaces();
      const bool is_last = !take('.');
      if (!is_last && depth < open_.size() && values_[open_[depth]].key == part) continue;
      close_to(depth);
      if (is_last) return part;
      open(Kind::kTable, part);
    }
  }

  void toml_pair(size_t depth) {
    const std::string_view key = toml_key(depth);
    need('=');
    skip_spaces();
    inline_value(key);
  }

  // Before the next table with the stream's key is opened.
  void stream_last_table() {
    const size_t last = std::exchange(streamed_, values_.size());
    if (last == 0 || last + values_[last].extent != values_.size()) return;
    values_.front().extent = last;
    stream_.visit(values_.front(), values_[last]);
    values_.resize(streamed_ = last);
  }

  void toml_file() {
    open(Kind::kTable, {});
    for (size_t depth = 1; !at_end(); finish_line()) {
      if (take('[')) {
        const bool twice = take('[');
        const std::string_view key = toml_key(1);
        if (twice && open_.size() == 1 && stream_.visit && key == stream_.key) stream_last_table();
        open(Kind::kTable, key);
        depth = open_.size();
        need(']');
        if (twice) need(']');
      } else {
        toml_pair(depth);
      }
    }
    close_to(0);
  }

  // Indented blocks. Each function starts at a token and ends at the first token of a later line.

  bool at_document_start() const {
    return peek() == '-' && column() == 0 && text_.substr(at_).starts_with("---") && blank_at(3);
  }
  bool indented_by(size_t indent) const { return !at_end() && column() >= indent && !at_document_start(); }

  void block_scalar(size_t indent) {
    do {
      at_ = end_of_line();
      skip_blank();
    } while (indented_by(indent + 1));
  }

  bool at_yaml_key() {
    if (peek() == '[' || peek() == '{') return false;
    const size_t start = at_;
    const size_t line_start = line_start_;
    const uint32_t line = line_;
    at_quote() ? quoted() : plain(false);
    const bool is_key = at_sign(':');
    at_ = start;
    line_start_ = line_start;
    line_ = line;
    return is_key;
  }

  // What follows "key:" or "-" in a block with this indent. After "-", a table may start on the same line.
  void yaml_value(std::string_view key, size_t indent, bool table_may_start) {
    const uint32_t line = line_;
    const size_t index = values_.size();
    skip_blank();
    const bool below = line_ > line;
    if (at_end() || (below && !indented_by(at_sign('-') && !table_may_start ? indent : indent + 1))) {
      add(Kind::kAbsent, key);
    } else if (peek() == '|' || peek() == '>') {
      add(Kind::kScalar, key);
      block_scalar(indent);
    } else if ((below || table_may_start) && (at_sign('-') || at_sign('?') || at_yaml_key())) {
      block(key, column());
    } else if (peek() == '[' || peek() == '{' || at_quote()) {
      inline_value(key);
      finish_line();
    } else {
      add(Kind::kScalar, key, plain(false));
      finish_line();
    }
    values_[index].line = line;
  }

  void yaml_pair(size_t indent) {
    const bool is_long = at_sign('?');  // a long key has a line of its own
    if (is_long) {
      ++at_;
      skip_spaces();
    }
    const std::string_view key = at_quote() ? quoted() : plain(false);
    if (is_long) finish_line();
    need(':');
    yaml_value(key, indent, is_long);
  }

  void yarn1_pair(size_t indent) {
    static constexpr Stops kWordEnd(" \t\n");
    const std::string_view rest = text_.substr(at_, end_of_line() - at_);
    if (const size_t last = rest.find_last_not_of(" \t"); rest[last] == ':') {
      const size_t index = values_.size();
      const uint32_t line = line_;
      at_ += rest.size();
      skip_blank();
      block(rest.substr(0, last), std::max(column(), indent + 1));
      values_[index].line = line;
      return;
    }
    const std::string_view key = at_quote() ? quoted() : take_until(kWordEnd);
    skip_spaces();
    if (blank_at(0)) expected("a value");
    add(Kind::kScalar, key, at_quote() ? quoted() : take_until(kWordEnd));
    finish_line();
  }

  void block(std::string_view key, size_t indent) {
    const bool is_list = syntax_ == Syntax::kYaml && at_sign('-');
    open(is_list ? Kind::kList : Kind::kTable, key);
    while (indented_by(indent) && (!is_list || at_sign('-'))) {
      if (column() > indent) expected("less indentation");
      if (is_list) {
        ++at_;
        yaml_value({}, indent, true);
      } else if (syntax_ == Syntax::kYaml) {
        yaml_pair(indent);
      } else {
        yarn1_pair(indent);
      }
    }
    close();
  }

  void yaml_file() {
    open(Kind::kList, {});
    while (!at_end()) {
      if (at_document_start()) {
        at_ += 3;
        finish_line();
      }
      if (indented_by(0)) block({}, 0);
      if (indented_by(0)) expected("'-'");
    }
    close();
  }

  std::string_view text_;
  Syntax syntax_;
  const Stream& stream_;
  std::vector<Value>& values_;
  std::forward_list<std::string>& unescaped_;
  std::vector<size_t> open_;  // the lists and tables that the next value is in
  size_t streamed_ = 0;       // where the last table with the stream's key is
  size_t added_ = 0;
  size_t at_ = 0;
  size_t line_start_ = 0;
  uint32_t line_ = 1;
};

}  // namespace

size_t Value::size() const {
  size_t count = 0;
  for ([[maybe_unused]] const Value& child : *this) ++count;
  return count;
}

const Value& Value::operator[](std::string_view name) const {
  static const Value kNone;
  const Value* found = &kNone;
  for (const Value& member : *this) {
    if (member.key == name) found = &member;
  }
  return *found;
}

Tree::Tree(std::string_view text, Syntax syntax, const Stream& stream) {
  values_.reserve(std::min(text.size() / 16, bound::kLockValues));
  Parser(text, syntax, stream, values_, unescaped_).parse();
}

}  // namespace ng::lockfile
