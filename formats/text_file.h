#pragma once

#include <string>
#include <string_view>

namespace ng {

// A file as people save it (byte-order mark, UTF-16, CRLF or CR), as UTF-8 with LF. Throws Error if it is not text, or
// if its line endings are mixed: a diff of LF lines would show what follows a CR as part of the comment before it.
std::string decode_text(std::string_view bytes);

// The same with any mix of line endings: for a stored policy, which must stay readable, and for other tools' files.
std::string decode_mixed_text(std::string_view bytes);

}  // namespace ng
