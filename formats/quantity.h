#pragma once

#include <string_view>

#include "common/clock.h"

namespace ng {

// "300s", "5m", "1h", or a number of seconds. Throws Error.
seconds parse_duration(std::string_view text);
// "1 MiB", "1.5 GB", or a number of bytes. Throws Error.
uint64_t parse_size(std::string_view text);

}  // namespace ng
