#pragma once

#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"  // it copies its unused room too, on purpose
#endif
#include <absl/container/inlined_vector.h>
#pragma GCC diagnostic pop

namespace ng {

// A vector that allocates only beyond kUsual items, for the lists that every lookup and flow makes.
template <typename Item, size_t kUsual = 2>
using SmallVector = absl::InlinedVector<Item, kUsual>;

}  // namespace ng
