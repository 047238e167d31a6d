#pragma once

#include <string_view>

namespace ng {

// While one of these lives, nothing is drawn over a program that has put the terminal in raw mode, as every full-screen
// program does, with the alternate screen or without. Messages are kept instead, and printed when it ends.
class ScreenGuard {
 public:
  ScreenGuard();
  ScreenGuard(const ScreenGuard&) = delete;
  ~ScreenGuard();
};

// Whether these lines for standard error were kept. If not, the caller prints them. For any thread.
bool keep_off_screen(std::string_view lines);

}  // namespace ng
