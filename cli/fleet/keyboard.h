#pragma once

#include <optional>
#include <string>

#include "common/clock.h"

namespace ng {

// Standard input's terminal, a key at a time and without echo. Its mode comes back at the end, also after a signal.
class Keyboard {
 public:
  static bool is_there();
  Keyboard();  // throws Error
  Keyboard(const Keyboard&) = delete;
  ~Keyboard();

  // All that has been typed, once there is anything. Empty if the time passes first; none if the terminal is gone.
  std::optional<std::string> read(Duration patience) const;
};

}  // namespace ng
