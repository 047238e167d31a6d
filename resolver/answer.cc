#include "resolver/answer.h"

#include <fmt/format.h>
#include <stdbool.h>  // before ldns, which would otherwise redefine `true`

#include <algorithm>
// clang-format off
#include <ldns/ldns.h>
// clang-format on

#include "common/fd.h"
#include "common/text.h"
#include "resolver/upstream_message.h"

namespace ng {
namespace {

std::string_view bytes_of(const ldns_rdf* field) {
  return field ? std::string_view(reinterpret_cast<const char*>(ldns_rdf_data(field)), ldns_rdf_size(field)) : "";
}

std::string_view data_of(const ldns_rr* record) { return bytes_of(ldns_rr_rdf(record, 0)); }

// RFC 2181 section 8: a TTL with its top bit set means zero.
seconds ttl_of(const ldns_rr* record) { return seconds(ldns_rr_ttl(record) >> 31U != 0 ? 0 : ldns_rr_ttl(record)); }

SmallVector<const ldns_rr*, 8> records(const ldns_rr_list* section, ldns_rr_type type, const Name* owner) {
  SmallVector<const ldns_rr*, 8> found;
  for (size_t i = 0; i < ldns_rr_list_rr_count(section); ++i) {
    const ldns_rr* record = ldns_rr_list_rr(section, i);
    if (ldns_rr_get_type(record) == type && ldns_rr_get_class(record) == LDNS_RR_CLASS_IN &&
        (!owner || Name::from_labels(bytes_of(ldns_rr_owner(record))) == *owner)) {
      found.push_back(record);
    }
  }
  return found;
}

Answer failed(std::string why) { return {.failure = std::move(why)}; }

// False if there are too many.
bool add_records(std::span<const ldns_rr* const> found, Answer& answer) {
  size_t size = 0;
  for (const ldns_rr* record : found) {
    std::string& data = answer.records.emplace_back();
    for (size_t i = 0; i < ldns_rr_rd_count(record); ++i) data += bytes_of(ldns_rr_rdf(record, i));
    answer.ttl = std::min(answer.ttl, ttl_of(record));
    size += kRecordOverhead + data.size();
    if (size > bound::kAnswerRecordBytes) return false;
  }
  return true;
}

// The last name of the chain that could have been given all these addresses itself.
void add_canonical(const Answer& answer, const Matcher& matcher, const Host& host, Vetted& vetted) {
  const std::span chain =
      answer.first_on_line.empty() ? std::span(answer.aliases) : std::span(&answer.first_on_line, 1);
  for (size_t hops = chain.size(); hops > 0; --hops) {
    SmallVector<Reach> all;
    for (const Address& address : vetted.reply.addresses) {
      Reach reach = matcher.reach(chain[hops - 1], address, host.classify(address), chain.subspan(hops));
      if (reach.ports.empty()) break;
      all.push_back(std::move(reach));
    }
    if (all.size() < vetted.reply.addresses.size()) continue;
    vetted.reply.canonical = chain[hops - 1];
    vetted.canonical_reach = std::move(all);
    vetted.hops = std::min(hops, answer.aliases.size());
    return;
  }
}

// Says what would help. A rule is named only if its ports are all that the name has, since the hint repeats them.
void explain_withheld(const Verdict& verdict, const Answer& answer, Event& block) {
  static const Prefix kLoopback = Prefix::parse("127.0.0.0/8");
  const Ports& ports = verdict.matches.front().target->ports;
  const bool alike =
      std::ranges::all_of(verdict.matches, [&](const Match& each) { return each.target->ports == ports; });
  if (block.reason == Reason::kPrivateAddress && alike && ports != Ports::all()) block.rule = verdict.rule_text();
  if (answer.from_hosts) block.detail = "the host's /etc/hosts gives it";
  if (block.reason == Reason::kForbiddenAddress &&
      (kLoopback.contains(*block.address) || block.address->text() == "::1")) {
    const bool one_port = alike && parse_number(ports.text());
    block.detail += fmt::format("{}the host's loopback is reached only with --host-port {}",
                                answer.from_hosts ? ", and " : "", one_port ? ports.text() : "PORT");
  }
}

}  // namespace

Answer read_answer(std::string_view reply, const Question& question, Answer so_far) {
  const std::string wire = sanitized_reply(reply, question.record);
  ldns_pkt* parsed = nullptr;
  if (ldns_wire2pkt(&parsed, reinterpret_cast<const uint8_t*>(wire.data()), wire.size()) != LDNS_STATUS_OK) {
    return failed("its reply was malformed");
  }
  const Owned<ldns_pkt, ldns_pkt_free> packet(parsed);
  const ldns_pkt_rcode rcode = ldns_pkt_get_rcode(parsed);
  if (rcode != LDNS_RCODE_NOERROR && rcode != LDNS_RCODE_NXDOMAIN) {
    return failed(fmt::format("it replied with error {}", static_cast<int>(rcode)));
  }
  Answer answer = std::move(so_far);
  const auto end_of_chain = [&] { return answer.aliases.empty() ? &question.name : &answer.aliases.back(); };
  const auto type = static_cast<ldns_rr_type>(question.type());
  if (!ldns_pkt_qr(parsed) || ldns_pkt_tc(parsed) || records(ldns_pkt_question(parsed), type, end_of_chain()).empty()) {
    return failed("its reply did not fit the question");
  }

  const size_t hops_before = answer.aliases.size();
  for (;;) {
    const auto cnames = records(ldns_pkt_answer(parsed), LDNS_RR_TYPE_CNAME, end_of_chain());
    if (cnames.empty()) break;
    auto alias = Name::from_labels(data_of(cnames.front()));
    if (!alias) return failed("a CNAME's target is not a host name");
    if (answer.aliases.size() == bound::kCnameHops) return failed("its CNAME chain loops, or is too long");
    answer.aliases.push_back(*std::move(alias));
    answer.ttl = std::min(answer.ttl, ttl_of(cnames.front()));
  }
  answer.status = rcode == LDNS_RCODE_NXDOMAIN ? Answer::Status::kNoSuchName : Answer::Status::kComplete;
  const auto kept_as = question.record == RecordType::kTxt ? static_cast<ldns_rr_type>(kTypeOpaqueTxt) : type;
  auto found = records(ldns_pkt_answer(parsed), kept_as, end_of_chain());
  if (rcode == LDNS_RCODE_NXDOMAIN) found.clear();
  if (question.record && !add_records(found, answer)) {
    return failed("its records take more than " + size_text(bound::kAnswerRecordBytes));
  }
  for (const ldns_rr* record : found) {
    if (question.record || answer.addresses.size() == bound::kAnswerAddresses) break;
    const auto address = Address::from_bytes(data_of(record));
    if (!address || address->family() != question.family) continue;
    if (std::ranges::find(answer.addresses, *address) == answer.addresses.end()) answer.addresses.push_back(*address);
    answer.ttl = std::min(answer.ttl, ttl_of(record));
  }
  if (!answer.addresses.empty() || !answer.records.empty()) return answer;

  // RFC 2308: only an SOA says that there is nothing more to find, and for how long.
  const auto soa = records(ldns_pkt_authority(parsed), LDNS_RR_TYPE_SOA, nullptr);
  if (soa.empty() && rcode == LDNS_RCODE_NOERROR && answer.aliases.size() > hops_before) {
    answer.status = Answer::Status::kUnfinished;
  } else if (!soa.empty()) {
    const seconds minimum(ldns_rdf2native_int32(ldns_rr_rdf(soa.front(), 6)));
    answer.ttl = std::min({answer.ttl, ttl_of(soa.front()), minimum, bound::kNegativeTtl});
  } else if (rcode == LDNS_RCODE_NOERROR && !ldns_pkt_aa(parsed) && !ldns_pkt_ra(parsed) &&
             !records(ldns_pkt_authority(parsed), LDNS_RR_TYPE_NS, nullptr).empty()) {
    return failed("it referred to other servers instead of recursing");
  } else {
    answer.ttl = 0s;
  }
  return answer;
}

Vetted vet(const Question& question, const Answer& answer, const Matcher& matcher, const Host& host) {
  Vetted vetted;
  const auto block = [&](Reason reason) -> Event& {
    vetted.reply.reason = reason;
    return vetted.block.emplace(Event{.layer = Layer::kDns, .reason = reason, .name = question.name.text()});
  };
  // The policy may have changed since the question was screened.
  const Verdict verdict = question.judged_by(matcher);
  if (!verdict.allowed()) {
    vetted.reply.rcode = Rcode::kNxDomain;
    block(verdict.reason).rule = verdict.rule_text();
    return vetted;
  }
  for (const Name& alias : answer.aliases) {
    if (const Target* denial = matcher.wholly_denied(alias)) {
      vetted.reply.rcode = Rcode::kNxDomain;
      block(Reason::kDenied).rule = denial->text();
      vetted.block->detail = "it is a CNAME for " + alias.text();
      return vetted;
    }
  }
  if (answer.status != Answer::Status::kComplete && answer.status != Answer::Status::kNoSuchName) {
    block(Reason::kUpstreamFailed).detail = answer.failure;
    return vetted;
  }

  vetted.reply.rcode = answer.status == Answer::Status::kNoSuchName ? Rcode::kNxDomain : Rcode::kNoError;
  vetted.ttl = std::min(answer.ttl, matcher.policy().max_ttl);
  vetted.reply.records = answer.records;
  for (const Address& address : answer.addresses) {
    AddressClass address_class = host.classify(address);
    if (address_class == AddressClass::kInvented && !answer.invented) address_class = AddressClass::kForbidden;
    Reach reach = matcher.reach(question.name, address, address_class, answer.aliases);
    if (reach.ports.empty()) {
      block(reach.reason).address = address;
    } else if (host.reaches(address)) {
      vetted.reply.addresses.push_back(address);
      vetted.reach.push_back(std::move(reach));
    }
  }
  if (vetted.block) explain_withheld(verdict, answer, *vetted.block);
  if (!vetted.reply.addresses.empty()) {
    vetted.reply.reason = Reason::kAllowed;
    add_canonical(answer, matcher, host, vetted);
  } else if (!vetted.block && !answer.addresses.empty()) {
    vetted.reply.reason = Reason::kNoRoute;
    // Worth a word only if the client has no other family to turn to.
    if (!host.reaches(question.family == Family::kV4 ? Family::kV6 : Family::kV4)) {
      block(Reason::kNoRoute).address = answer.addresses.front();
    }
  }
  return vetted;
}

}  // namespace ng
