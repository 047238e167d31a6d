#include "formats/text_file.h"

#include <absl/strings/str_replace.h>
#include <endian.h>
#include <unistr.h>

#include <cstring>
#include <vector>

#include "common/error.h"
#include "common/fd.h"

namespace ng {
namespace {

std::string as_utf8(std::string_view bytes) {
  const bool big_endian = bytes.starts_with("\xfe\xff") || (bytes.size() > 1 && bytes[0] == '\0');
  if (!big_endian && !bytes.starts_with("\xff\xfe") && (bytes.size() < 2 || bytes[1] != '\0'))
    return std::string(bytes);
  // Not by iconv, which loads modules that a static program does not have.
  std::vector<uint16_t> units(bytes.size() / 2);
  std::memcpy(units.data(), bytes.data(), units.size() * 2);
  for (uint16_t& unit : units) unit = big_endian ? be16toh(unit) : le16toh(unit);
  size_t size = 0;
  const Owned<uint8_t, free> text(u16_to_u8(units.data(), units.size(), nullptr, &size));
  if (!text || bytes.size() % 2 != 0) throw Error("the file is not valid UTF-16; save it again as UTF-8");
  return {reinterpret_cast<const char*>(text.get()), size};
}

std::string plain_text(std::string_view bytes) {
  const std::string converted = as_utf8(bytes);
  std::string_view text = converted;
  if (text.find('\0') != std::string_view::npos) {
    throw Error("the file holds NUL bytes, so it is not text in UTF-8 or UTF-16; save it as UTF-8");
  }
  while (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  // Converting a file of CRLF lines to CRLF once more doubles each CR.
  return absl::StrReplaceAll({text.data(), text.size()}, {{"\r\r\n", "\r\n"}});
}

void refuse_mixed_endings(std::string_view text) {
  std::string_view first;
  size_t line = 1;
  for (size_t at = 0; (at = text.find_first_of("\r\n", at)) != std::string_view::npos; ++line) {
    const std::string_view ending = text[at] == '\n' ? "LF" : text.substr(at).starts_with("\r\n") ? "CRLF" : "CR";
    at += ending == "CRLF" ? 2 : 1;
    if (first.empty()) first = ending;
    if (ending == first) continue;
    throw Error(
        "line {} ends in {} and line {} in {}; mixed line endings can make a rule look like part of a comment, so "
        "read those lines in an editor, and save the file with one kind",
        line - 1, first, line, ending);
  }
}

std::string with_line_feeds(const std::string& text) {
  return absl::StrReplaceAll(text, {{"\r\n", "\n"}, {"\r", "\n"}});
}

}  // namespace

std::string decode_text(std::string_view bytes) {
  const std::string text = plain_text(bytes);
  refuse_mixed_endings(text);
  return with_line_feeds(text);
}

std::string decode_mixed_text(std::string_view bytes) { return with_line_feeds(plain_text(bytes)); }

}  // namespace ng
