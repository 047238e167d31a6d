#pragma once

#include <string>
#include <vector>

#include "policies/target.h"

namespace ng {

// A host, or hosts, that `check` has something to say about.
struct KnownHost {
  enum class Risk : uint8_t { kUploads, kAnyContent, kDns };

  Target target;
  Risk risk;
};

const std::vector<KnownHost>& known_hosts();

// Whether strangers can get names below this one: it is a public suffix, or a cloud's domain above some.
bool is_shared_domain(const Name& name);
// "example.co.uk" for "www.example.co.uk"; the name itself if it is a public suffix.
std::string registered_domain(const Name& name);

}  // namespace ng
