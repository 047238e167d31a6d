#include "firewall/nft_rule.h"

#include <libnftnl/expr.h>
#include <libnftnl/rule.h>
#include <netinet/icmp6.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
// After <netinet/in.h>, whose definitions these then leave alone.
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>

#include "common/cursor.h"
#include "firewall/netlink.h"

namespace ng {
namespace {

constexpr uint32_t kRegister = NFT_REG32_00;

std::string big_endian(uint32_t value, size_t width) {
  std::string bytes;
  put_number(bytes, value, width);
  return bytes;
}

void set_bytes(nftnl_expr* expression, uint16_t attribute, std::string_view bytes) {
  nftnl_expr_set(expression, attribute, bytes.data(), bytes.size());
}

}  // namespace

NftRule::NftRule() : rule_(allocated(nftnl_rule_alloc())) {}

void NftRule::free_rule(nftnl_rule* rule) { nftnl_rule_free(rule); }

nftnl_expr* NftRule::add(const char* kind, Numbers attributes) {
  nftnl_expr* expression = allocated(nftnl_expr_alloc(kind));
  nftnl_rule_add_expr(rule_.get(), expression);
  for (const auto& [attribute, value] : attributes) nftnl_expr_set_u32(expression, attribute, value);
  return expression;
}

NftRule& NftRule::meta_is(uint32_t key, uint8_t value) {
  add("meta", {{NFTNL_EXPR_META_KEY, key}, {NFTNL_EXPR_META_DREG, kRegister}});
  return compare(NFT_CMP_EQ, big_endian(value, 1));
}

NftRule& NftRule::load(uint32_t base, uint32_t offset, uint32_t size, uint32_t word) {
  add("payload", {{NFTNL_EXPR_PAYLOAD_BASE, base},
                  {NFTNL_EXPR_PAYLOAD_OFFSET, offset},
                  {NFTNL_EXPR_PAYLOAD_LEN, size},
                  {NFTNL_EXPR_PAYLOAD_DREG, kRegister + word}});
  return *this;
}

NftRule& NftRule::load_destination(Family family) {
  return family == Family::kV4 ? load(NFT_PAYLOAD_NETWORK_HEADER, 16, 4) : load(NFT_PAYLOAD_NETWORK_HEADER, 24, 16);
}

// Destination address, source port, destination port. The source address is always the sandbox's.
NftRule& NftRule::load_flow(Family family) {
  const uint32_t words = family == Family::kV4 ? 1 : 4;
  load_destination(family).load(NFT_PAYLOAD_TRANSPORT_HEADER, 0, 2, words);
  return load(NFT_PAYLOAD_TRANSPORT_HEADER, 2, 2, words + 1);
}

NftRule& NftRule::compare(uint32_t operation, std::string_view value) {
  nftnl_expr* comparison = add("cmp", {{NFTNL_EXPR_CMP_SREG, kRegister}, {NFTNL_EXPR_CMP_OP, operation}});
  set_bytes(comparison, NFTNL_EXPR_CMP_DATA, value);
  return *this;
}

NftRule& NftRule::lookup(const std::string& set) {
  nftnl_expr* expression = add("lookup", {{NFTNL_EXPR_LOOKUP_SREG, kRegister}});
  nftnl_expr_set_str(expression, NFTNL_EXPR_LOOKUP_SET, set.c_str());
  return *this;
}

NftRule& NftRule::family(Family family) {
  return meta_is(NFT_META_NFPROTO, family == Family::kV4 ? NFPROTO_IPV4 : NFPROTO_IPV6);
}

NftRule& NftRule::protocol(uint8_t number) { return meta_is(NFT_META_L4PROTO, number); }

NftRule& NftRule::protocol(Protocol protocol) {
  return meta_is(NFT_META_L4PROTO, protocol == Protocol::kTcp ? IPPROTO_TCP : IPPROTO_UDP);
}

NftRule& NftRule::source_is_not(const Address& address) {
  family(address.family());
  load(NFT_PAYLOAD_NETWORK_HEADER, address.family() == Family::kV4 ? 12 : 8, address.bytes().size());
  return compare(NFT_CMP_NEQ, address.bytes());
}

NftRule& NftRule::destination_in(Family of, const std::string& set) {
  return family(of).load_destination(of).lookup(set);
}

NftRule& NftRule::ports(const Ports::Range& range) {
  protocol(range.protocol).load(NFT_PAYLOAD_TRANSPORT_HEADER, 2, 2);
  if (range.first == range.last) return compare(NFT_CMP_EQ, big_endian(range.first, 2));
  return compare(NFT_CMP_GTE, big_endian(range.first, 2)).compare(NFT_CMP_LTE, big_endian(range.last, 2));
}

NftRule& NftRule::opens_no_connection() {
  protocol(Protocol::kTcp).load(NFT_PAYLOAD_TRANSPORT_HEADER, 13, 1);
  nftnl_expr* mask =
      add("bitwise",
          {{NFTNL_EXPR_BITWISE_SREG, kRegister}, {NFTNL_EXPR_BITWISE_DREG, kRegister}, {NFTNL_EXPR_BITWISE_LEN, 1}});
  set_bytes(mask, NFTNL_EXPR_BITWISE_MASK, big_endian(TH_SYN | TH_ACK, 1));
  set_bytes(mask, NFTNL_EXPR_BITWISE_XOR, big_endian(0, 1));
  return compare(NFT_CMP_NEQ, big_endian(TH_SYN, 1));
}

NftRule& NftRule::neighbour_discovery() {
  family(Family::kV6).protocol(IPPROTO_ICMPV6).load(NFT_PAYLOAD_TRANSPORT_HEADER, 0, 1);
  compare(NFT_CMP_GTE, big_endian(ND_NEIGHBOR_SOLICIT, 1));
  return compare(NFT_CMP_LTE, big_endian(ND_NEIGHBOR_ADVERT, 1));
}

NftRule& NftRule::flow_in(Family of, const std::string& set) {
  return family(of).protocol(Protocol::kUdp).load_flow(of).lookup(set);
}

NftRule& NftRule::remember_flow(Family of, const std::string& set) {
  family(of).protocol(Protocol::kUdp).load_flow(of);
  nftnl_expr* update =
      add("dynset", {{NFTNL_EXPR_DYNSET_OP, NFT_DYNSET_OP_UPDATE}, {NFTNL_EXPR_DYNSET_SREG_KEY, kRegister}});
  nftnl_expr_set_str(update, NFTNL_EXPR_DYNSET_SET_NAME, set.c_str());
  return *this;
}

NftRule& NftRule::tproxy(uint16_t port) {
  nftnl_expr* value = add("immediate", {{NFTNL_EXPR_IMM_DREG, kRegister}});
  set_bytes(value, NFTNL_EXPR_IMM_DATA, big_endian(port, 2));
  add("tproxy", {{NFTNL_EXPR_TPROXY_FAMILY, NFPROTO_UNSPEC}, {NFTNL_EXPR_TPROXY_REG_PORT, kRegister}});
  return *this;
}

NftRule& NftRule::log(uint16_t group) {
  nftnl_expr_set_u16(add("log"), NFTNL_EXPR_LOG_GROUP, group);
  return *this;
}

NftRule& NftRule::reject(Protocol protocol) {
  const bool tcp = protocol == Protocol::kTcp;
  nftnl_expr* expression =
      add("reject", {{NFTNL_EXPR_REJECT_TYPE, tcp ? NFT_REJECT_TCP_RST : NFT_REJECT_ICMPX_UNREACH}});
  nftnl_expr_set_u8(expression, NFTNL_EXPR_REJECT_CODE, tcp ? 0 : NFT_REJECT_ICMPX_PORT_UNREACH);
  return *this;
}

NftRule& NftRule::verdict(int code, const char* chain) {
  nftnl_expr* expression = add("immediate", {{NFTNL_EXPR_IMM_DREG, NFT_REG_VERDICT}, {NFTNL_EXPR_IMM_VERDICT, code}});
  if (chain) nftnl_expr_set_str(expression, NFTNL_EXPR_IMM_CHAIN, chain);
  return *this;
}

}  // namespace ng
