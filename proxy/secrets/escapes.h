#pragma once

// The ways in which servers spell one character: percent-encoding, backslash escapes, HTML's character references, and
// a byte taken for Latin-1.

#include <string>
#include <string_view>

#include "common/small_vector.h"

namespace ng {

inline constexpr std::string_view kEscapeStarts = "%&\\+\xc2\xc3";
inline constexpr size_t kLongestEscape = 48;

struct Escape {
  std::string meaning;  // never empty
  size_t size = 0;
};

// Every way to read the start of the text as an escape: `&amp;lt;` is `&` and more, or `<` escaped twice.
SmallVector<Escape, 4> escapes_at(std::string_view text);

}  // namespace ng
