#include "launcher/proxy_advice.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "common/text.h"
#include "formats/proxy_syntax.h"
#include "formats/spelling.h"
#include "launcher/proxying.h"
#include "policies/matcher.h"

namespace ng {
namespace {

std::string opens_proxy(std::string_view what, const WebProxy& proxy) {
  return fmt::format(
      "{} opens the web proxy {}, and with it every host that the proxy reaches; remove it, and give the proxy to "
      "--upstream-proxy alone",
      what, proxy.text());
}

bool holds_proxy(const Target& target, const WebProxy& proxy) {
  if (!target.ports.contains({proxy.port})) return false;
  if (target.kind == Target::Kind::kAddresses) return proxy.address && target.prefix.contains(*proxy.address);
  return !proxy.address && target.kind != Target::Kind::kAnyName && target.covers(proxy.name);
}

// Whether some name of the target is left to the proxy to resolve.
bool has_tunnelled_names(const Target& target, const Proxying& proxying) {
  if (target.kind == Target::Kind::kAddresses) return false;
  return std::ranges::none_of(proxying.direct, [&](const Target& direct) {
    return (direct.kind == target.kind && direct.name == target.name) ||
           (direct.covers(target.name) && (direct.kind != Target::Kind::kName || target.kind == Target::Kind::kName));
  });
}

std::string tunnel_warning(const Policy& policy, const Proxying& proxying) {
  std::map<std::string_view, std::string> lost;  // with the first target that loses it
  bool tunnels = false;
  for (const auto* rules : {&policy.rules, &policy.private_names}) {
    for (const Rule& rule : *rules) {
      for (const Target& target : rule.targets) {
        if (!has_tunnelled_names(target, proxying)) continue;
        tunnels = true;
        if (!rule.private_ranges.empty()) lost.emplace("`private` of", target.host_text());
        if (!rule.records.empty()) lost.emplace("`records` of", target.host_text());
        const bool has_udp = !(target.ports & Ports(Protocol::kUdp, 1, UINT16_MAX)).empty();
        if (has_udp && rules == &policy.rules && target.kind != Target::Kind::kAnyName)
          lost.emplace("UDP ports of", target.host_text());
      }
    }
  }
  const auto range = std::ranges::find(policy.deny, Target::Kind::kAddresses, &Target::kind);
  if (tunnels && range != policy.deny.end()) lost.emplace("`deny` of", range->text());
  std::vector<std::string> parts;
  parts.reserve(lost.size());
  for (const auto& [key, target] : lost) parts.push_back(fmt::format("{} {}", key, target));
  if (parts.empty()) return "";
  return fmt::format(
      "the gate sees no address or DNS record of a name that goes through the upstream proxy, so these have no effect "
      "on such names: {}; give --no-proxy the names that need them",
      join(parts));
}

// As --no-proxy takes them back. The names below a name follow it in the list, and the dot stands for both.
std::string no_proxy_text(const std::vector<Target>& targets) {
  std::vector<std::string> entries;
  for (size_t at = 0; at < targets.size(); ++at) {
    const bool is_name = targets[at].kind == Target::Kind::kName;
    entries.push_back((is_name ? "." : "") + targets[at].text());
    if (is_name) ++at;
  }
  return join(entries, ",");
}

std::string no_proxy_notice(const std::string& variable, const Variables& own) {
  NoProxyList list = read_no_proxy_list(own.at(variable));
  if (list.has_star) list.unread.emplace_back("*");
  std::vector<std::string> parts;
  if (!list.targets.empty())
    parts.push_back(fmt::format("allowed hosts in ${} go direct ({})", variable, no_proxy_text(list.targets)));
  if (!list.unread.empty())
    parts.push_back(fmt::format("{} in ${} is ignored", printable(join(list.unread)), variable));
  return parts.empty() ? "" : join(parts, ", and ") + "; to choose for yourself, give --no-proxy";
}

std::string notice_on_variables(const HostOptions& options, const Variables& own) {
  const std::string exceptions = no_proxy_variable(own);
  if (!options.upstream_proxy.empty())
    return options.no_proxy.empty() && !exceptions.empty() ? no_proxy_notice(exceptions, own) : "";
  const std::vector<NamedProxy> named = proxies_named_in(own);
  if (named.empty()) return "";
  const std::string variable = printable(named.front().variable);
  if (!named.front().usable) {
    return fmt::format(
        "${0} names a SOCKS proxy, which the sandbox cannot use; unset {0}, or give --upstream-proxy an HTTP proxy",
        variable);
  }
  const std::string direct = exceptions.empty() ? "" : no_proxy_text(read_no_proxy_list(own.at(exceptions)).targets);
  return fmt::format(
      "${0} names the web proxy {1}, which the sandbox cannot use by itself; add `--upstream-proxy env:{0}{2}`, or "
      "unset {0} to connect directly",
      variable, named.front().proxy.text(), direct.empty() ? "" : " --no-proxy '" + direct + "'");
}

}  // namespace

std::vector<std::string> proxy_notices(const HostOptions& options, const Variables& own,
                                       const std::vector<std::string>& withheld,
                                       const std::vector<std::string>& covered) {
  if (options.is_trial) return {};
  std::vector<std::string> notices{notice_on_variables(options, own)};
  if (!withheld.empty()) {
    notices.push_back(fmt::format("the sandbox does not get ${}, which would show the upstream proxy or its login",
                                  printable(join(withheld, ", $"))));
  }
  if (!covered.empty()) {
    notices.push_back(fmt::format(
        "the sandbox gets {} read-only and without the settings for a proxy; --expose PATH shows a file as it is",
        printable(join(covered), 1024)));
  }
  std::erase(notices, "");
  return notices;
}

std::string proxy_warning(const Target& allowed, const Policy& policy, std::span<const WebProxy> known) {
  for (const WebProxy& proxy : known) {
    const auto holds_it = [&](const Target& target) { return holds_proxy(target, proxy); };
    if (!holds_it(allowed) || std::ranges::any_of(policy.deny, holds_it)) continue;
    const AddressClass where = proxy.address ? classify(*proxy.address) : AddressClass::kPublic;
    if (where == AddressClass::kPublic || (where == AddressClass::kPrivate && is_wholly_private(allowed.prefix)))
      return opens_proxy(fmt::format("\"{}\"", allowed.text()), proxy);
  }
  return "";
}

std::string proxy_warning(const PortPair& host_port, std::span<const WebProxy> known, const Host& host) {
  for (const WebProxy& proxy : known) {
    const auto holds_it = [&](const Prefix& own) { return own.contains(*proxy.address); };
    const bool is_here =
        proxy.address ? classify(*proxy.address) == AddressClass::kForbidden || std::ranges::any_of(host.own, holds_it)
                      : is_localhost(proxy.name);
    if (is_here && proxy.port == host_port.to) return opens_proxy(fmt::format("--host-port {}", host_port.from), proxy);
  }
  return "";
}

std::vector<std::string> proxy_warnings(const Policy& policy, const Proxying& proxying) {
  std::vector<std::string> warnings;
  for (const Rule& rule : policy.rules) {
    for (const Target& target : rule.targets) {
      std::string warning = proxy_warning(target, policy, proxying.known);
      if (!warning.empty() && warnings.size() < bound::kNotices) warnings.push_back(std::move(warning));
    }
  }
  if (std::string warning = proxying.upstream ? tunnel_warning(policy, proxying) : ""; !warning.empty())
    warnings.push_back(std::move(warning));
  return warnings;
}

}  // namespace ng
