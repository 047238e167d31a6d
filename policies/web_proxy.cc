#include "policies/web_proxy.h"

#include <fmt/format.h>

namespace ng {

std::string WebProxy::text() const {
  return address ? Endpoint{*address, port}.text() : fmt::format("{}:{}", name.text(), port);
}

bool WebProxy::is_at(const Name& host, const Address& at, Port destination) const {
  return destination == Port{port} && (address ? at == *address : host == name);
}

}  // namespace ng
