#pragma once

#include <string>
#include <string_view>

#include "common/address.h"
#include "common/fd.h"
#include "common/ports.h"

struct nftnl_rule;
struct nftnl_expr;

namespace ng {

// One nftables rule, built in the order it reads: matches, then actions.
class NftRule {
 public:
  NftRule();
  nftnl_rule* get() const { return rule_.get(); }

  NftRule& family(Family family);
  NftRule& protocol(uint8_t number);
  NftRule& protocol(Protocol protocol);
  NftRule& source_is_not(const Address& address);
  NftRule& destination_in(Family family, const std::string& set);
  NftRule& ports(const Ports::Range& range);
  NftRule& opens_no_connection();  // TCP other than a bare SYN
  NftRule& neighbour_discovery();
  NftRule& flow_in(Family family, const std::string& set);

  NftRule& remember_flow(Family family, const std::string& set);
  NftRule& tproxy(uint16_t port);
  NftRule& log(uint16_t group);
  NftRule& reject(Protocol protocol);  // a reset, or port unreachable
  NftRule& verdict(int code, const char* chain = nullptr);

 private:
  static void free_rule(nftnl_rule* rule);
  using Numbers = std::initializer_list<std::pair<uint16_t, uint32_t>>;  // by attribute
  nftnl_expr* add(const char* kind, Numbers attributes = {});
  NftRule& meta_is(uint32_t key, uint8_t value);
  NftRule& load(uint32_t base, uint32_t offset, uint32_t size, uint32_t word = 0);
  NftRule& load_destination(Family family);
  NftRule& load_flow(Family family);
  NftRule& compare(uint32_t operation, std::string_view value);
  NftRule& lookup(const std::string& set);

  Owned<nftnl_rule, free_rule> rule_;
};

}  // namespace ng
