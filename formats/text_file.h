#pragma once

#include <string>
#include <string_view>

namespace ng {

// A file as people save it (byte-order mark, UTF-16, CRLF or CR), as UTF-8 with LF. Throws Error if it is not text.
std::string decode_text(std::string_view bytes);

}  // namespace ng
