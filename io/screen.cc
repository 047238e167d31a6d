#include "io/screen.h"

#include <termios.h>
#include <unistd.h>

#include <mutex>
#include <optional>
#include <utility>

#include "common/limits.h"
#include "io/file.h"

namespace ng {
namespace {

struct KeptMessages {
  std::mutex mutex;
  std::optional<std::string> text;  // none without a guard
};

// Never destroyed: a thread that copies notices may outlive main().
KeptMessages& kept_messages() {
  static auto* const kept = new KeptMessages;
  return *kept;
}

std::optional<std::string> swap_kept(std::optional<std::string> text) {
  const std::scoped_lock lock(kept_messages().mutex);
  return std::exchange(kept_messages().text, std::move(text));
}

}  // namespace

ScreenGuard::ScreenGuard() { swap_kept(""); }

ScreenGuard::~ScreenGuard() {
  const std::string text = swap_kept(std::nullopt).value_or("");
  if (text.empty()) return;
  say("while the command had the screen:");
  write_all(STDERR_FILENO, text);
  if (text.size() >= bound::kKeptMessageBytes) say("further messages were not kept; --log FILE records every block");
}

bool keep_off_screen(std::string_view lines) {
  auto& [mutex, text] = kept_messages();
  const std::scoped_lock lock(mutex);
  termios mode{};
  if (!text || tcgetattr(STDERR_FILENO, &mode) != 0 || (mode.c_lflag & ICANON) != 0) return false;
  if (text->size() < bound::kKeptMessageBytes) *text += lines;
  return true;
}

}  // namespace ng
