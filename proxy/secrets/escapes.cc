#include "proxy/secrets/escapes.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>

#include "common/cursor.h"
#include "proxy/secrets/encoding.h"

namespace ng {
namespace {

constexpr int kEscapeLayers = 3;
constexpr unsigned kReplacement = 0xfffd;  // for any character that we do not know

using Escapes = SmallVector<Escape, 4>;

// A number below 256 may stand for a byte or for a character.
void add_code(Escapes& found, unsigned code, size_t size) {
  if (code >= 0x80 && code <= 0xff) found.push_back({std::string(1, static_cast<char>(code)), size});
  found.push_back({to_utf8(std::min(code, kReplacement)), size});
}

// Every name that HTML has for ASCII, and those of its look-alikes.
unsigned named_character(std::string_view name) {
  static constexpr auto kNames = std::to_array<std::pair<std::string_view, uint8_t>>({
      // clang-format off
      {"Tab", '\t'}, {"NewLine", '\n'}, {"excl", '!'}, {"QUOT", '"'}, {"quot", '"'}, {"num", '#'},
      {"dollar", '$'}, {"percnt", '%'}, {"AMP", '&'}, {"amp", '&'}, {"apos", '\''}, {"lpar", '('},
      {"rpar", ')'}, {"ast", '*'}, {"midast", '*'}, {"plus", '+'}, {"comma", ','}, {"period", '.'},
      {"sol", '/'}, {"colon", ':'}, {"semi", ';'}, {"LT", '<'}, {"lt", '<'}, {"equals", '='},
      {"GT", '>'}, {"gt", '>'}, {"quest", '?'}, {"commat", '@'}, {"lbrack", '['}, {"lsqb", '['},
      {"bsol", '\\'}, {"rbrack", ']'}, {"rsqb", ']'}, {"Hat", '^'}, {"UnderBar", '_'}, {"lowbar", '_'},
      {"DiacriticalGrave", '`'}, {"grave", '`'}, {"lbrace", '{'}, {"lcub", '{'}, {"VerticalLine", '|'}, {"verbar", '|'},
      {"vert", '|'}, {"rbrace", '}'}, {"rcub", '}'}, {"hyphen", '-'}, {"dash", '-'}, {"minus", '-'},
      {"tilde", '~'},
      // clang-format on
  });
  const auto* found = std::ranges::find_if(kNames, [&](const auto& each) { return each.first == name; });
  return found == kNames.end() ? kReplacement : found->second;
}

// Each of these reads on from `at`, which is just after the character that opens the escape.
void add_reference(Escapes& found, std::string_view text, size_t at) {
  const std::string_view body = text.substr(at);
  if (body.starts_with('#')) {
    const bool hex = body.starts_with("#x") || body.starts_with("#X");
    unsigned code = 0;
    const auto [end, error] = std::from_chars(body.begin() + (hex ? 2 : 1), body.end(), code, hex ? 16 : 10);
    if (error == std::errc()) add_code(found, code, end - text.begin() + (end != body.end() && *end == ';' ? 1 : 0));
    return;
  }
  const std::string_view name(body.begin(), std::ranges::find_if_not(body, [](uint8_t c) { return std::isalnum(c); }));
  if (name.empty() || !body.substr(name.size()).starts_with(';')) return;
  add_code(found, named_character(name), at + name.size() + 1);
}

void add_hex(Escapes& found, std::string_view text, size_t at, size_t digits) {
  if (const auto code = hex_value(text.substr(at), digits)) add_code(found, *code, at + digits);
}

void add_backslashed(Escapes& found, std::string_view text, size_t at) {
  if (text[at] == 'u' || text[at] == 'x') return add_hex(found, text, at + 1, text[at] == 'u' ? 4 : 2);
  if (const auto meaning = backslashed(text[at])) return add_code(found, *meaning, at + 1);
  if (std::ispunct(static_cast<uint8_t>(text[at]))) add_code(found, text[at], at + 1);
}

}  // namespace

Escapes escapes_at(std::string_view text) {
  text = text.substr(0, kLongestEscape);
  Escapes found;
  Cursor in(text);
  char opener = static_cast<char>(in.u8());
  const uint8_t second = in.u8();
  if (opener == '+') add_code(found, ' ', 1);
  if ((opener == '\xc2' || opener == '\xc3') && second >> 6U == 2) {
    found.push_back({std::string(1, static_cast<char>(opener == '\xc2' ? second : second + 0x40)), 2});
  }
  size_t at = 1;
  for (int layer = 0; layer < kEscapeLayers && at < text.size(); ++layer) {
    const size_t before = found.size();
    if (opener == '%') add_hex(found, text, at, 2);
    if (opener == '&') add_reference(found, text, at);
    if (opener == '\\') add_backslashed(found, text, at);
    if (found.size() == before) break;
    opener = found.back().meaning[0];
    at = found.back().size;
  }
  return found;
}

}  // namespace ng
