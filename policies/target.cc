#include "policies/target.h"

#include <fmt/format.h>

namespace ng {
std::string Target::host_text() const {
  switch (kind) {
    case Kind::kName:
      return name.text();
    case Kind::kWildcard:
      return "*." + name.text();
    case Kind::kAnyName:
      return "any_public_name";
    case Kind::kAddresses:
      break;
  }
  return prefix.text();
}

std::string Target::text() const {
  if (!ports_written) return host_text();
  const bool v6 = kind == Kind::kAddresses && prefix.first().family() == Family::kV6;
  return fmt::format("{}{}{}:{}", v6 ? "[" : "", host_text(), v6 ? "]" : "", ports.text());
}

bool Target::covers(const Name& other) const {
  return kind == Kind::kAnyName || (kind == Kind::kName && other == name) ||
         (kind == Kind::kWildcard && other.is_below(name));
}

}  // namespace ng
