#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "common/name.h"
#include "common/ports.h"

namespace ng {

// An http or https URL on a named host, without its fragment and credentials.
struct Link {
  bool tls = true;
  Name host;
  Port port;
  std::string target;  // the path and query, spelt as they were given

  // None if it is not one. A relative reference needs a `base`.
  static std::optional<Link> parse(std::string_view text, const Link* base = nullptr);
  std::string authority() const;  // with the port only if it is not the scheme's
  std::string origin() const { return (tls ? "https://" : "http://") + authority(); }
  std::string place() const { return host.text() + ':' + std::to_string(port.number); }
};

}  // namespace ng
