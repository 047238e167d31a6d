#pragma once

#include <fmt/format.h>

#include <cerrno>
#include <cstring>
#include <stdexcept>
#include <string_view>

namespace ng {

// Bad input from the operator, or a failure while setting up. The message names the cause and the fix.
// Bytes from a sandbox or an upstream never raise one: what is decided about them is a value.
class Error : public std::runtime_error {
 public:
  template <typename... Args>
  explicit Error(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

// Passes a system call's result through, or throws "cannot ACTION: <errno text>".
template <typename Result>
Result must(Result result, std::string_view action) {
  if (result < 0) throw Error("cannot {}: {}", action, std::strerror(errno));
  return result;
}

}  // namespace ng
