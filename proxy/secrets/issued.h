#pragma once

#include <map>
#include <string>
#include <string_view>

#include "common/name.h"
#include "common/ports.h"

namespace ng {

// What a secret's hosts have handed to one sandbox. When it is full, what was used longest ago goes.
class Issued {
 public:
  enum class Kind : uint8_t {
    kToken,
    kCookie,    // NAME=VALUE
    kEndpoint,  // HOST/PATH, where a registry says that its tokens are to be had
  };
  struct Entry {
    Name host;  // that issued it
    Port port;
    std::string real;  // empty unless the sandbox saw it masked
    uint64_t last_use = 0;
  };

  void add(Kind kind, std::string_view shown, Entry entry);
  const Entry* find(Kind kind, std::string_view shown);
  void forget_cookies();

 private:
  using Entries = std::map<std::pair<Kind, std::string>, Entry>;
  void erase(Entries::iterator entry);

  Entries entries_;
  size_t bytes_ = 0;
  uint64_t uses_ = 0;
};

}  // namespace ng
