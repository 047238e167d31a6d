// Times the DNS messages that namegate reads or writes by itself against the same work done by ldns. It gives the
// figures in docs/architecture.md.

#include <fmt/format.h>
#include <stdbool.h>  // before ldns, which would otherwise redefine `true`

#include <algorithm>
// clang-format off
#include <ldns/ldns.h>
// clang-format on

#include "common/clock.h"
#include "common/fd.h"
#include "resolver/dns_wire.h"
#include "resolver/message.h"
#include "resolver/upstream_message.h"

namespace ng {
namespace {

using Packet = Owned<ldns_pkt, ldns_pkt_free>;

Packet parsed(std::string_view wire) {
  ldns_pkt* packet = nullptr;
  if (ldns_wire2pkt(&packet, reinterpret_cast<const uint8_t*>(wire.data()), wire.size()) != LDNS_STATUS_OK) abort();
  return Packet(packet);
}

size_t written(const ldns_pkt* packet, ldns_buffer* out) {
  ldns_buffer_clear(out);
  if (ldns_pkt2buffer_wire(out, packet) != LDNS_STATUS_OK) abort();
  return ldns_buffer_position(out);
}

// The query's own packet becomes the reply, which is the least that ldns can do.
size_t answer_with_ldns(std::string_view query, const Address& address, ldns_buffer* out) {
  const Packet packet = parsed(query);
  ldns_rr* record = ldns_rr_clone(ldns_rr_list_rr(ldns_pkt_question(packet.get()), 0));
  ldns_rr_set_question(record, false);
  ldns_rr_push_rdf(record, ldns_rdf_new_frm_data(LDNS_RDF_TYPE_A, address.bytes().size(), address.bytes().begin()));
  ldns_pkt_push_rr(packet.get(), LDNS_SECTION_ANSWER, record);
  ldns_pkt_set_qr(packet.get(), true);
  return written(packet.get(), out);
}

// A reply of 64 KB: one TXT record of empty strings.
std::string hostile_reply(std::string query) {
  constexpr size_t kStrings = 64000;
  query[7] = 1;
  for (const size_t field :
       {size_t{0xc00c}, size_t{LDNS_RR_TYPE_TXT}, size_t{kClassIn}, size_t{0}, size_t{0}, kStrings}) {
    put_number(query, field, 2);
  }
  return query.append(kStrings, '\0');
}

// Prints the median of nine rounds.
void measure(std::string_view work, int repeats, const auto& once) {
  std::array<double, 9> rounds{};
  for (double& round : rounds) {
    const Time start = Clock::now();
    for (int i = 0; i < repeats; ++i) {
      if (once() == 0) abort();
    }
    round = std::chrono::duration<double, std::micro>(Clock::now() - start).count() / repeats;
  }
  std::ranges::sort(rounds);
  fmt::print("{:48} {:10.3f} µs\n", work, rounds[rounds.size() / 2]);
}

void measure_all() {
  const Name name = Name::parse("api.example.com").value();
  const std::string query = write_query(1, name, Family::kV4);
  const Reply reply{.rcode = Rcode::kNoError, .addresses = {Address::parse("192.0.2.1").value()}};
  const std::string hostile = hostile_reply(query);
  const Owned<ldns_buffer, ldns_buffer_free> buffer(ldns_buffer_new(512));
  std::string out;

  measure("a query read and answered: namegate", 100000, [&] {
    write_reply(parse_query(query).value(), reply, 60, 512, out);
    return out.size();
  });
  measure("a query read and answered: ldns", 100000,
          [&] { return answer_with_ldns(query, reply.addresses[0], buffer.get()); });
  measure("a query written: namegate", 100000, [&] { return write_query(1, name, Family::kV4).size(); });
  measure("a query written: ldns", 100000, [&] {
    const Packet packet(
        ldns_pkt_query_new(ldns_dname_new_frm_str(name.text().c_str()), LDNS_RR_TYPE_A, LDNS_RR_CLASS_IN, LDNS_RD));
    return written(packet.get(), buffer.get());
  });
  measure("a hostile reply read: sanitized, then ldns", 1000,
          [&] { return ldns_pkt_ancount(parsed(sanitized_reply(hostile)).get()); });
  measure("a hostile reply read: ldns alone", 3, [&] { return ldns_pkt_ancount(parsed(hostile).get()); });
}

}  // namespace
}  // namespace ng

int main() try { ng::measure_all(); } catch (const std::exception&) {
  return 1;
}
