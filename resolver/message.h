#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/event.h"
#include "common/name.h"
#include "policies/policy.h"

namespace ng {

enum class Rcode : uint8_t { kNoError = 0, kFormErr = 1, kServFail = 2, kNxDomain = 3, kNotImp = 4, kBadVers = 16 };

// What we keep of a sandbox's query: enough to answer it, and nothing that could be passed on.
struct Query {
  uint16_t id = 0;
  uint16_t flags = 0;
  Rcode fault = Rcode::kNoError;  // otherwise the reply that it gets, whatever it asks

  std::string question;          // as it was sent, to be echoed; empty if it could not be read
  std::optional<Name> name;      // none if it is no host name
  uint16_t type = 0;             // 0 in any class but IN
  std::optional<Family> family;  // for A and AAAA
  std::optional<RecordType> record;

  bool edns = false;
  bool dnssec_ok = false;
  uint16_t udp_size = 512;

  std::string printable_name() const;
};

struct Reply {
  Rcode rcode = Rcode::kServFail;
  Reason reason = Reason::kAllowed;  // any other becomes an Extended DNS Error
  std::vector<Address> addresses;
  std::vector<std::string> records;  // the data of each, for a query of another type
  Name canonical;                    // if there is one, a CNAME leads to it and the addresses are its
};

// The address that 4.3.2.1.in-addr.arpa, or its like under ip6.arpa, stands for.
std::optional<Address> reversed_address(const Name& name);

// None for bytes that deserve no reply at all.
std::optional<Query> parse_query(std::string_view bytes);
// Replaces `out` with a reply of at most `size` bytes, 512 or more: as many records as fit, and TC if not all do.
void write_reply(const Query& query, const Reply& reply, uint32_t ttl, size_t size, std::string& out);

}  // namespace ng
