#include "formats/text_file.h"

#include "common/error.h"
#include "io/file.h"

namespace ng {
namespace {

void append_utf8(std::string& out, uint32_t code) {
  const int tail = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  out += static_cast<char>(tail == 0 ? code : (0xff80U >> tail) | (code >> (6 * tail)));
  for (int i = tail - 1; i >= 0; --i) out += static_cast<char>(0x80 | ((code >> (6 * i)) & 0x3f));
}

// By hand, since iconv opens files and the worker cannot.
std::string from_utf16(std::string_view bytes, bool big_endian) {
  if (bytes.size() % 2 != 0) throw Error("the file is UTF-16 and ends in half a character; save it again as UTF-8");
  const auto unit = [&](size_t at) -> uint32_t {
    if (at >= bytes.size()) return 0;
    return (static_cast<uint8_t>(bytes[big_endian ? at : at + 1]) << 8) |
           static_cast<uint8_t>(bytes[big_endian ? at + 1 : at]);
  };
  std::string out;
  for (size_t at = 0; at < bytes.size(); at += 2) {
    uint32_t code = unit(at);
    if ((code & 0xfc00) == 0xd800 && (unit(at + 2) & 0xfc00) == 0xdc00) {
      at += 2;
      code = 0x10000 + ((code & 0x3ff) << 10) + (unit(at) & 0x3ff);
    }
    append_utf8(out, code);
  }
  return out;
}

}  // namespace

std::string decode_text(std::string_view bytes) {
  std::string converted;
  const bool big_endian = bytes.starts_with("\xfe\xff") || (bytes.size() > 1 && bytes[0] == '\0');
  if (big_endian || bytes.starts_with("\xff\xfe") || (bytes.size() > 1 && bytes[1] == '\0')) {
    converted = from_utf16(bytes, big_endian);
    bytes = converted;
  }
  if (bytes.find('\0') != std::string_view::npos) {
    throw Error("the file holds NUL bytes, so it is not text in UTF-8 or UTF-16; save it as UTF-8");
  }
  while (bytes.starts_with("\xef\xbb\xbf")) bytes.remove_prefix(3);
  std::string text;
  text.reserve(bytes.size());
  for (size_t i = 0; i < bytes.size(); ++i) {
    if (bytes[i] != '\r') {
      text += bytes[i];
    } else if (!bytes.substr(i).starts_with("\r\n") && !bytes.substr(i).starts_with("\r\r\n")) {
      text += '\n';
    }
  }
  return text;
}

}  // namespace ng
