#include "common/error.h"

// Some malformed files trip toml++'s assertions, which NDEBUG would turn into assumptions. They throw instead.
namespace ng {
struct TomlAssertion : std::exception {};
[[noreturn]] inline void fail_toml_assertion() { throw TomlAssertion(); }
}  // namespace ng
#undef NDEBUG
#define TOML_ASSERT(holds) ((holds) ? void() : ng::fail_toml_assertion())

// Compiled in, parser only: `run` then loads no library for it.
#define TOML_HEADER_ONLY 1
#define TOML_ENABLE_FORMATTERS 0
#include <absl/strings/ascii.h>
#include <toml++/toml.h>
#include <unistr.h>

#include <algorithm>
#include <functional>
#include <tuple>

#include "common/limits.h"
#include "common/text.h"
#include "formats/document.h"

namespace ng {
namespace {

// The position of the last byte of the string or comment that starts at `at`; `at` itself if neither does.
size_t end_of_token(std::string_view text, size_t at) {
  if (text[at] == '#') return std::min(text.find('\n', at), text.size()) - 1;
  const char quote = text[at];
  if (quote != '"' && quote != '\'') return at;
  const std::string fence(text.substr(at).starts_with(std::string(3, quote)) ? 3 : 1, quote);
  for (at += fence.size(); at < text.size(); ++at) {
    if (text[at] == '\\' && quote == '"') {
      ++at;
    } else if (text[at] == quote && text.substr(at).starts_with(fence)) {
      return fence.size() == 1 ? at : std::min(text.find_first_not_of(quote, at), text.size()) - 1;
    }
  }
  return text.size();
}

// toml++ recurses once for each part of a dotted key and is quadratic in their number, so it never sees too many.
void check_bounds(std::string_view text, const std::string& path) {
  size_t depth = 0;
  size_t parts = 0;
  size_t dotted = 0;
  size_t values = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    at = end_of_token(text, at);
    if (c == '[' || c == '{') ++depth;
    if ((c == ']' || c == '}') && depth > 0) --depth;
    if (c == '.') ++parts;
    if (c == '\n' || c == ',' || c == '=') parts = 0;
    if (c == ',' || c == '=' || c == '[' || c == '{') ++values;
    if (c == '.' || (c == '[' && text.substr(at).starts_with("[[") && !text.substr(at).starts_with("[[rule]]"))) {
      ++dotted;
    }
    const auto refuse_past = [&](size_t count, size_t most, std::string_view what) {
      if (count <= most) return;
      const auto line = std::ranges::count(text.substr(0, at), '\n') + 1;
      throw Error("{}:{}: more than {} {}; is it the right file, and are its names in quotes?", path, line, most, what);
    };
    refuse_past(std::max(depth, parts), bound::kDocumentDepth, "levels of nesting");
    refuse_past(dotted, bound::kDottedKeys, "dotted keys");
    refuse_past(values, bound::kDocumentValues, "values");
  }
}

Node to_node(const toml::node& from) {
  Node node{.line = static_cast<int>(from.source().begin.line)};
  if (const auto* string = from.as_string()) {
    node.kind = Node::Kind::kString;
    node.text = string->get();
  } else if (const auto* integer = from.as_integer()) {
    node.kind = Node::Kind::kInteger;
    node.text = std::to_string(integer->get());
  } else if (const auto* boolean = from.as_boolean()) {
    node.kind = Node::Kind::kBoolean;
    node.text = boolean->get() ? "true" : "false";
  } else if (const auto* array = from.as_array()) {
    node.kind = Node::Kind::kList;
    node.children.reserve(array->size());
    for (const toml::node& child : *array) node.children.push_back(to_node(child));
  } else if (const auto* table = from.as_table()) {
    node.kind = Node::Kind::kTable;
    for (const auto& [key, child] : *table) node.children.emplace_back(to_node(child)).key = key.str();
    std::ranges::stable_sort(node.children, {}, &Node::line);
  }
  return node;
}

std::string_view likely_fix(std::string_view line, std::string_view cause) {
  const auto has = [](std::string_view text, std::string_view part) { return text.find(part) != std::string::npos; };
  if (has(cause, "utf-8")) return "save the file as UTF-8";
  if (has(cause, "redefine")) return "write each key once, with all its values in one list, and each rule as [[rule]]";
  if (has(line, "\xe2\x80\x9c") || has(line, "\xe2\x80\x98")) return "replace the curly quotes with straight ones";
  if (has(line, "\xc2\xa0")) return "replace the no-break spaces with plain ones";
  return R"(write TOML, like allow = ["a.example.com", "b.example.com"])";
}

// Its first character, unless that is not valid UTF-8.
std::pair<ucs4_t, size_t> first_character(std::string_view text) {
  ucs4_t character = 0;
  const int size = u8_mbtoucr(&character, reinterpret_cast<const uint8_t*>(text.data()), text.size());
  return {character, std::max(size, 0)};
}

// Of valid TOML: the same, with escapes for all but ASCII in its multi-line basic strings.
std::string with_escapes(std::string_view text) {
  std::string out;
  for (size_t at = 0; at < text.size();) {
    std::string_view token = text.substr(at, end_of_token(text, at) - at + 1);
    at += token.size();
    for (const bool escape = token.starts_with(R"(""")"); escape && !token.empty();) {
      const auto [character, size] = first_character(token);
      out += size > 1 ? fmt::format("\\U{:08X}", character) : std::string(1, token[0]);
      token.remove_prefix(std::max<size_t>(size, 1));
    }
    out += token;
  }
  return out;
}

// `parsed` is `text`, or has the same lines.
toml::table parse(std::string_view parsed, std::string_view text, const std::string& path) {
  try {
    return toml::parse(parsed);
  } catch (const TomlAssertion&) {
    throw Error("{}: a [header], key or date is malformed; {}", path, likely_fix("", ""));
  } catch (const toml::parse_error& error) {
    const size_t number = error.source().begin.line;
    std::string_view line = text;
    for (size_t i = 1; i < number; ++i) line.remove_prefix(line.find('\n') + 1);
    line = line.substr(0, line.find('\n'));
    std::string cause(error.description());
    std::ranges::replace(cause, '\\', '\x01');
    cause = printable(cause);
    for (size_t at = 0; (at = cause.find("\\x01", at)) != std::string::npos;) cause.erase(++at, 3);
    if (cause.starts_with("Error")) cause[0] = 'e';
    const size_t column = error.source().begin.column - 1;
    if (column < line.size() && !absl::ascii_isascii(line[column]) && cause.find("utf-8") == std::string::npos) {
      const auto [character, size] = first_character(line.substr(column));
      cause = size > 0 ? fmt::format("the character U+{:04X} cannot stand here", character) : "this is not utf-8";
    }
    throw Error("{}:{}: {}; {}", path, number, cause, likely_fix(line, cause));
  }
}

}  // namespace

// Asked whether a letter such as U+00E9 is a space, toml++ 3.3 and 3.4 run into a branch that they declare unreachable.
// They ask outside strings and comments, which a first pass with '?' for each such byte rules out, and after a
// backslash in a multi-line string.
Node parse_toml(std::string_view text, const std::string& path) {
  check_bounds(text, path);
  if (std::ranges::all_of(text, absl::ascii_isascii)) return to_node(parse(text, text, path));
  std::string ascii(text);
  std::ranges::replace_if(ascii, std::not_fn(absl::ascii_isascii), '?');
  std::ignore = parse(ascii, text, path);
  return to_node(parse(with_escapes(text), text, path));
}

}  // namespace ng
