#include "sandbox/host_network.h"

#include "common/error.h"
#include "common/limits.h"
#include "common/socket.h"
#include "common/text.h"
#include "common/veth.h"
#include "io/file.h"
#include "sandbox/name_files.h"

namespace ng {
namespace {

Prefix everything(Family family) { return {veth::gate_address(family), 0}; }

// Leaves out what another prefix contains.
void simplify(std::vector<Prefix>& prefixes) {
  std::ranges::sort(prefixes);
  std::vector<Prefix> kept;
  for (const Prefix& prefix : prefixes) {
    if (kept.empty() || !kept.back().contains(prefix)) kept.push_back(prefix);
  }
  prefixes = std::move(kept);
}

void read_family(RouteSocket& routes, Family family, Host& host) {
  const auto domain = static_cast<uint8_t>(domain_of(family));
  // An address has no local route while its device is down or it is tentative.
  RouteRequest addresses(RTM_GETADDR, NLM_F_DUMP, ifaddrmsg{.ifa_family = domain});
  routes.demand(addresses, "list the host's addresses", [&](const nlmsghdr& reply) {
    auto address = Address::from_bytes(find_attribute(reply, sizeof(ifaddrmsg), IFA_LOCAL));
    if (!address) address = Address::from_bytes(find_attribute(reply, sizeof(ifaddrmsg), IFA_ADDRESS));
    if (address && address->family() == family) host.own.emplace_back(*address);
  });

  std::vector<Prefix> routed;
  RouteRequest tables(RTM_GETROUTE, NLM_F_DUMP, rtmsg{.rtm_family = domain});
  routes.demand(tables, "list the host's routes", [&](const nlmsghdr& reply) {
    const auto& route = *static_cast<const rtmsg*>(mnl_nlmsg_get_payload(&reply));
    if (route.rtm_family != domain) return;  // asked for a family that it lacks, the kernel lists all others
    const auto first = Address::from_bytes(find_attribute(reply, sizeof route, RTA_DST));
    const Prefix prefix = first ? Prefix(*first, route.rtm_dst_len) : everything(family);
    if (route.rtm_type == RTN_LOCAL || route.rtm_type == RTN_ANYCAST) {
      // A local default in a table of its own is a transparent proxy's, and holds only for packets that it marked.
      const bool usual_table = route.rtm_table == RT_TABLE_LOCAL || route.rtm_table == RT_TABLE_MAIN;
      if (usual_table || prefix.length() > 0) host.own.push_back(prefix);
    } else if (route.rtm_type == RTN_UNICAST && routed.size() <= bound::kHostRoutes) {
      routed.push_back(prefix);
    }
  });
  if (routed.size() > bound::kHostRoutes) routed = {everything(family)};
  host.routed.insert(host.routed.end(), routed.begin(), routed.end());
}

// Polled, because closing an inotify descriptor would add milliseconds to every exit.
std::string files_stamp() { return stamp_of(kResolvConf) + stamp_of(kHostsFile) + stamp_of(kNsswitchFile); }

}  // namespace

Host read_host() {
  Host host;
  RouteSocket routes;
  for (const Family family : kFamilies) read_family(routes, family, host);
  simplify(host.own);
  simplify(host.routed);
  return host;
}

std::vector<Endpoint> parse_resolvers(std::string_view resolv_conf) {
  constexpr std::string_view kKey = "nameserver";
  std::vector<Endpoint> resolvers;
  std::string_view zoned;
  for (std::string_view line : split(resolv_conf, '\n')) {
    line = trim(line);
    if (line.substr(0, line.find_first_of(" \t")) != kKey) continue;
    line = trim(line.substr(kKey.size()));
    line = line.substr(0, line.find_first_of(" \t#;"));
    if (line.find('%') != std::string_view::npos) zoned = line;  // "fe80::1%eth0", which c-ares 1.18 cannot dial
    const auto address = Address::parse(line);
    if (!address) continue;
    const Endpoint resolver{*address, veth::kDnsPort};
    if (std::ranges::count(resolvers, resolver) == 0) resolvers.push_back(resolver);
  }
  if (resolvers.empty() && !zoned.empty()) {
    throw Error("cannot ask {} of {}, because it has a zone", printable(zoned), kResolvConf);
  }
  return resolvers;
}

std::vector<Endpoint> host_resolvers() { return parse_resolvers(read_name_file(kResolvConf)); }

HostWatch::HostWatch(Loop& loop, std::function<void()> on_change)
    : on_change_(std::move(on_change)),
      // Links too: IPv4 routes vanish unannounced when their device goes down.
      changes_(RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV4_ROUTE | RTMGRP_IPV6_IFADDR | RTMGRP_IPV6_ROUTE),
      watch_(loop, changes_.fd(), EPOLLIN, [this](uint32_t) { drain(); }),
      timer_(loop, [this] { check(); }),
      loop_(loop),
      files_stamp_(files_stamp()) {
  timer_.after(bound::kHostCheck);
}

void HostWatch::drain() {
  char ignored = 0;
  for (int count = 0; count < bound::kWorkPerTurn && recv(changes_.fd(), &ignored, 1, 0) >= 0;) ++count;
  changed_ = true;
  timer_.by(loop_.now() + bound::kHostSettle);
}

void HostWatch::check() {
  timer_.after(bound::kHostCheck);
  const std::string stamp = files_stamp();
  changed_ |= std::exchange(files_stamp_, stamp) != stamp;
  if (!changed_) return;
  try {
    on_change_();
    changed_ = failing_ = false;
  } catch (const Error& error) {
    if (!std::exchange(failing_, true)) say(fmt::format("{}; trying again every second", error.what()));
  }
}

}  // namespace ng
