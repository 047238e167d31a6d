#pragma once

#include <array>
#include <string_view>

#include "common/limits.h"

namespace ng {

struct LimitKey {
  std::string_view name;
  uint64_t Limits::* member;
};

// The keys of [limits].
inline constexpr std::array<LimitKey, 5> kLimitKeys{{
    {"pins", &Limits::pins},
    {"connections", &Limits::connections},
    {"wildcard_names", &Limits::wildcard_names},
    {"queries_per_second", &Limits::queries_per_second},
    {"connections_per_second", &Limits::connections_per_second},
}};

}  // namespace ng
