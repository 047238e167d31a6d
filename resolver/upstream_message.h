#pragma once

#include <string>
#include <string_view>

#include "common/name.h"
#include "resolver/dns_wire.h"

namespace ng {

// A query for upstream, made of nothing but the name and the type.
std::string write_query(uint16_t id, const Name& name, uint16_t type);
inline std::string write_query(uint16_t id, const Name& name, Family family) {
  return write_query(id, name, type_of(family));
}
// Whether upstream's reply by UDP has to be asked for again by TCP.
bool may_be_truncated(std::string_view datagram);
// Whether it is SERVFAIL, NOTIMP or REFUSED, which another server or another try may mend.
bool is_server_failure(std::string_view reply);
// Upstream's reply, made safe for ldns: records of types that no answer needs are opaque, and the additional section
// is not counted. Empty if a record's data does not have its stated length.
std::string sanitized_reply(std::string_view reply, std::optional<RecordType> wanted = {});
// Wanted TXT records stay opaque too, under this type, which is for private use.
inline constexpr uint16_t kTypeOpaqueTxt = 0xff10;

}  // namespace ng
