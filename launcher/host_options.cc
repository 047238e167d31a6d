#include "launcher/host_options.h"

#include "common/error.h"
#include "common/text.h"
#include "formats/syntax.h"
#include "io/file.h"
#include "launcher/host_names.h"
#include "launcher/provision.h"
#include "launcher/proxying.h"
#include "sandbox/host_network.h"

namespace ng {
namespace {

auto of_flag(std::string_view flag, const auto& parse) {
  try {
    return parse();
  } catch (const Error& error) {
    throw Error("{}: {}", flag, error.what());
  }
}

// A resolv.conf that is of no use must not keep a change of the host's addresses from the gates.
std::vector<Endpoint> usable_resolvers() {
  static std::string said;
  try {
    return host_resolvers();
  } catch (const Error& error) {
    if (std::exchange(said, error.what()) != error.what()) {
      say(fmt::format("asking 127.0.0.1 for names, unless --upstream-dns ADDRESS is given: {}", said));
    }
    return {};
  }
}

}  // namespace

order::SetHost survey_host(const HostOptions& options) {
  order::SetHost survey{read_host()};
  for (const std::string& text : options.treat_as_public) {
    survey.host.treat_as_public.push_back(of_flag("--treat-as-public", [&] { return Prefix::parse(text); }));
  }
  for (const std::string& text : options.upstream_dns) {
    survey.upstreams.push_back(of_flag("--upstream-dns", [&] { return parse_endpoint(text, veth::kDnsPort); }));
  }
  if (survey.upstreams.empty()) survey.upstreams = usable_resolvers();
  // What the C library does when resolv.conf names no server.
  if (survey.upstreams.empty()) survey.upstreams = {parse_endpoint("127.0.0.1", veth::kDnsPort)};
  std::vector<Name> domains;
  for (const std::string& text : options.dns_search) {
    domains.push_back(of_flag("--dns-search", [&] { return parse_user_name(trim(text)); }));
  }
  static HostNamesReader names(options.attached);
  survey.names = names.read(domains);
  // Once only: what was accepted at the start must not be refused when the host's addresses change.
  static const Proxying proxying = read_proxying(options, own_variables(), survey.host, survey.names);
  survey.proxying = proxying;
  return survey;
}

std::vector<Address> egress_addresses(const std::vector<std::string>& texts, const Host& host, std::string_view flag) {
  std::vector<Address> addresses;
  for (const std::string& text : texts) {
    const auto address = Address::parse(trim(text));
    if (!address) throw Error("{}: \"{}\" is not an address; write one like 203.0.113.7", flag, printable(text));
    if (classify(*address) == AddressClass::kForbidden ||
        std::ranges::none_of(host.own, [&](const Prefix& own) { return own.contains(*address); })) {
      throw Error(
          "{1}: this host does not hold {0} as an address to leave from; add it first, as in "
          "`ip address add {0} dev eth0`",
          address->text(), flag);
    }
    if (std::ranges::find(addresses, address->family(), &Address::family) != addresses.end()) {
      throw Error("--egress-ip: {} is a second address of its family; give one for IPv4 and one for IPv6 at most",
                  address->text());
    }
    addresses.push_back(*address);
  }
  return addresses;
}

}  // namespace ng
