// The table, as nft would print it:
//
//   chain prerouting { policy drop
//     tcp flags & (syn | ack) != syn accept       reaches an open flow's socket or none, so expiry ends no flow
//     neighbour discovery accept
//     saddr != the sandbox's drop
//     th dport 53 accept                          the resolver, at any address
//     udp daddr . sport . dport @flows jump relay
//     jump admit
//     log; reject
//   }
//   chain admit {                                 a set for each family and port list, made at first use
//     daddr @allow   dport PORTS goto relay     invented addresses, under --ask
//     daddr @deny    dport PORTS return
//     daddr @allow   dport PORTS goto relay
//     daddr @pins    dport PORTS goto relay
//     daddr @lapsed  dport PORTS goto relay
//   }
//   chain relay { udp update @flows; tproxy to the relay accept }

#include "firewall/ruleset.h"

#include <fmt/format.h>
#include <netinet/in.h>
// After <netinet/in.h>, whose definitions these then leave alone.
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netlink.h>

#include <algorithm>

#include "common/socket.h"
#include "common/veth.h"
#include "firewall/reject_log.h"

namespace ng {
namespace {

using Kind = PinTable::Change::Kind;

std::string set_name(std::string_view role, Family family, size_t number) {
  return fmt::format("{}{}_{}", role, family == Family::kV4 ? 4 : 6, number);
}

// An interval set takes ranges that neither overlap nor touch, each as its first address and the one after its last.
std::vector<Batch::Element> intervals(std::vector<Prefix> prefixes, Family family) {
  std::erase_if(prefixes, [&](const Prefix& prefix) { return prefix.first().family() != family; });
  std::ranges::sort(prefixes);
  std::vector<Batch::Element> elements;
  for (const Prefix& prefix : prefixes) {
    const auto end = prefix.last().next();
    if (elements.empty() || elements.back().address < prefix.first()) {
      elements.push_back({prefix.first()});
    } else if (end && *end <= elements.back().address) {
      continue;
    } else {
      elements.pop_back();
    }
    if (!end) break;
    elements.push_back({.address = *end, .ends_interval = true});
  }
  return elements;
}

void in_chunks(Batch& batch, std::span<const Batch::Element> elements, const auto& write) {
  while (!elements.empty()) {
    const size_t count = std::min(elements.size(), Batch::kElementsPerCall);
    batch.commit_if_large();
    write(elements.first(count));
    elements = elements.subspan(count);
  }
}

void add_port_rules(std::vector<NftRule>& rules, const std::string& set, Family family, const Ports& ports,
                    bool allow) {
  for (const Ports::Range& range : ports.ranges()) {
    NftRule& rule = rules.emplace_back().destination_in(family, set).ports(range);
    allow ? rule.verdict(NFT_GOTO, "relay") : rule.verdict(NFT_RETURN);
  }
}

}  // namespace

Ruleset::Ruleset(Fd socket) : socket_(std::move(socket)) {
  set_option(socket_.get(), SOL_SOCKET, SO_SNDBUF, 4 * bound::kNetlinkBatchBytes);
  set_option(socket_.get(), SOL_NETLINK, NETLINK_CAP_ACK, 1);
}

void Ruleset::write_skeleton(Batch& batch) const {
  const auto in_prerouting = [&](const NftRule& statement) { batch.add_rule("prerouting", statement); };
  batch.replace_table();
  batch.add_chain("prerouting", /*hooked=*/true);
  batch.add_chain("admit");
  batch.add_chain("relay");
  in_prerouting(NftRule().opens_no_connection().verdict(NF_ACCEPT));
  in_prerouting(NftRule().neighbour_discovery().verdict(NF_ACCEPT));
  for (const Family family : kFamilies) {
    in_prerouting(NftRule().source_is_not(veth::sandbox_address(family)).verdict(NF_DROP));
  }
  for (const Protocol protocol : {Protocol::kUdp, Protocol::kTcp}) {
    in_prerouting(NftRule().ports({protocol, veth::kDnsPort, veth::kDnsPort}).verdict(NF_ACCEPT));
  }
  for (const Family family : kFamilies) {
    const std::string flows = family == Family::kV4 ? "flows4" : "flows6";
    batch.add_set(flows, family, Batch::SetKind::kFlows);
    in_prerouting(NftRule().flow_in(family, flows).verdict(NFT_JUMP, "relay"));
    batch.add_rule("relay", NftRule().remember_flow(family, flows));
  }
  for (const Protocol protocol : {Protocol::kTcp, Protocol::kUdp}) {
    batch.add_rule("relay", NftRule().protocol(protocol).tproxy(veth::kRelayPort).verdict(NF_ACCEPT));
  }
  in_prerouting(NftRule().verdict(NFT_JUMP, "admit"));
  in_prerouting(NftRule().log(RejectLog::kGroup));
  in_prerouting(NftRule().protocol(Protocol::kTcp).reject(Protocol::kTcp));
  in_prerouting(NftRule().reject(Protocol::kUdp));
}

std::string Ruleset::add_set(Batch& batch, std::string name, Family family, Batch::SetKind kind) {
  batch.add_set(name, family, kind);
  return sets_.emplace_back(std::move(name));
}

void Ruleset::write_ranges(Batch& batch, const AddressRules::Ranges& ranges, bool allow) {
  for (const auto& [ports, prefixes] : ranges) {
    for (const Family family : kFamilies) {
      const std::vector<Batch::Element> elements = intervals(prefixes, family);
      if (elements.empty()) continue;
      const std::string set = add_set(batch, set_name(allow ? "allow" : "deny", family, next_number_++), family,
                                      Batch::SetKind::kIntervals);
      in_chunks(batch, elements, [&](auto chunk) { batch.add_elements(set, chunk); });
      add_port_rules(new_rules_, set, family, ports, allow);
    }
  }
}

void Ruleset::write_changes(Batch& batch, const PinTable& pin_table, std::vector<PinTable::Change> changes, Time now) {
  const auto group = [](const PinTable::Change& change) {
    return std::tuple(change.kind, change.list, change.address.family());
  };
  std::ranges::sort(changes, {}, group);
  for (auto next = changes.begin(); next != changes.end();) {
    const auto [kind, list, family] = group(*next);
    const bool timed = kind == Kind::kAdd || kind == Kind::kExtend;
    std::vector<Batch::Element> elements;
    for (; next != changes.end() && group(*next) == std::tuple(kind, list, family); ++next) {
      const auto left = std::chrono::ceil<milliseconds>(std::max<Duration>(next->expiry - now, 0s));
      elements.push_back({next->address, timed ? left + bound::kKernelSlack : 0ms});
    }

    const std::string set = set_name(timed ? "pins" : "lapsed", family, first_number_ + list);
    if (std::ranges::find(sets_, set) == sets_.end()) {
      add_set(batch, set, family, timed ? Batch::SetKind::kTimed : Batch::SetKind::kPlain);
      add_port_rules(new_rules_, set, family, pin_table.port_lists()[list], true);
      next_number_ = std::max(next_number_, first_number_ + list + 1);
    }
    // Adding an element again does not refresh it, and deleting fails once it has expired. Add, delete, add does
    // the right thing on every kernel, whether the element is there or not.
    in_chunks(batch, elements, [&](auto chunk) {
      batch.add_elements(set, chunk);
      if (kind == Kind::kExtend || kind == Kind::kForget) batch.delete_elements(set, chunk);
      if (kind == Kind::kExtend) batch.add_elements(set, chunk);
    });
  }
}

// Denials come before what they limit, so even a rule list too long for one batch never admits too much.
int Ruleset::finish(Batch& batch) {
  for (const NftRule& rule : std::exchange(new_rules_, {})) {
    batch.add_rule("admit", rule);
    batch.commit_if_large();
  }
  const int error = batch.commit();
  intact_ = error == 0;
  return error;
}

int Ruleset::install(AddressRules rules, PinTable& pin_table, Time now) {
  rules_ = std::move(rules);
  Batch batch(socket_.get());
  std::vector<std::string> old_sets = std::exchange(sets_, {});
  if (!intact_) {
    write_skeleton(batch);
    old_sets.clear();
  }
  write_ranges(batch, rules_.invented, true);
  write_ranges(batch, rules_.deny, false);
  write_ranges(batch, rules_.allow, true);
  first_number_ = next_number_;
  write_changes(batch, pin_table, pin_table.take_everything(now), now);
  if (!old_sets.empty()) {
    batch.commit();
    batch.flush_chain("admit");
    for (const std::string& set : old_sets) batch.delete_set(set);
  }
  return finish(batch);
}

int Ruleset::commit(PinTable& pin_table, Time now) {
  if (!intact_) return install(rules_, pin_table, now);
  Batch batch(socket_.get());
  write_changes(batch, pin_table, pin_table.take_changes(), now);
  return finish(batch);
}

}  // namespace ng
