#pragma once

#include <cstdint>
#include <exception>
#include <string>
#include <string_view>
#include <utility>

namespace ng::lockfile {

// What is wrong with a text. Whoever knows the file's path and its tool turns this into an Error.
struct Fault : std::exception {
  Fault(uint32_t at, std::string why, std::string_view how = {}) : line(at), cause(std::move(why)), fix(how) {}

  uint32_t line;
  std::string cause;
  std::string fix;  // empty if the fix is to write the file again
};

}  // namespace ng::lockfile
