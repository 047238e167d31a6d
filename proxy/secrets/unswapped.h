#pragma once

// Hints for a placeholder that leaves as it is. Each names the secret, the place, and the key that would swap it there.

#include <span>
#include <string>

#include "proxy/http/message.h"
#include "proxy/secrets/held.h"

namespace ng {

struct Unswapped {
  const HeldSecret* secret = nullptr;  // none if no placeholder was found
  std::string place;                   // in words
  std::string_view key;                // of the secret; empty if none would help
  std::string name;                    // to add under that key
};

Unswapped unswapped_in(const Head& request, std::span<const HeldSecret> secrets);

// Looks at a body as it goes by, and keeps only its last bytes.
class BodyWatch {
 public:
  Unswapped read(std::string_view bytes, std::span<const HeldSecret> secrets);
  size_t memory_used() const { return tail_.capacity(); }

 private:
  std::string tail_;
};

}  // namespace ng
