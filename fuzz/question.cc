// A sandbox's DNS query: whatever it holds, the reply is well-formed by ldns and nothing but the name could go
// upstream.

#include <stdbool.h>  // before ldns, which would otherwise redefine `true`

#include <algorithm>

#include "common/fd.h"
#include "common/text.h"
#include "fuzz/fuzz.h"
#include "resolver/message.h"
#include "resolver/upstream_message.h"
// clang-format off
#include <ldns/ldns.h>
// clang-format on

namespace ng {

void fuzz(std::string_view input) {
  const auto query = parse_query(input);
  if (!query) return;
  expect(std::ranges::all_of(query->printable_name(), [](char c) { return c >= ' ' && c <= '~'; }));

  Reply reply{query->fault, Reason::kForbiddenAddress};
  if (query->fault == Rcode::kNoError && query->name && query->family) {
    reply.addresses.assign(query->id % 300, *Address::parse(query->family == Family::kV4 ? "1.1.1.1" : "2600::1"));
    if (query->id % 2 == 1) reply.canonical = *query->name;
    const auto upstream = parse_query(write_query(1, *query->name, *query->family));
    expect(upstream->name == query->name && upstream->question == lower(query->question) && !upstream->edns);
  }
  if (query->name) reversed_address(*query->name);
  std::string out;
  write_reply(*query, reply, 60, query->udp_size, out);
  expect(out.size() <= query->udp_size);
  ldns_pkt* parsed = nullptr;
  expect(ldns_wire2pkt(&parsed, reinterpret_cast<const uint8_t*>(out.data()), out.size()) == LDNS_STATUS_OK);
  const Owned<ldns_pkt, ldns_pkt_free> owner(parsed);
  expect(ldns_pkt_id(parsed) == query->id && ldns_pkt_qr(parsed) && ldns_pkt_ra(parsed));
  expect(ldns_pkt_tc(parsed) ==
         (ldns_pkt_ancount(parsed) < reply.addresses.size() + (reply.canonical.empty() ? 0 : 1)));
}

}  // namespace ng
