#include "daemon/tenants.h"

#include <algorithm>

#include "common/text.h"
#include "launcher/host_options.h"

namespace ng {

Tenants::Tenants(const std::vector<std::string>& assignments, const std::vector<std::string>& shared, const Host& host)
    : shared_(shared) {
  for (const std::string& text : assignments) {
    const size_t equals = text.find('=');
    if (equals == 0 || equals == std::string::npos) {
      throw Error("--tenant takes NAME=ADDRESS, as in acme=203.0.113.7, not \"{}\"", printable(text));
    }
    const std::string name = text.substr(0, equals);
    const Address address = egress_addresses({text.substr(equals + 1)}, host, "--tenant").front();
    if (const auto [owner, is_new] = owners_.emplace(address, name); owner->second != name) {
      throw Error("--tenant gives {} to both {} and {}; keep one", address.text(), owner->second, name);
    }
    addresses_[name].push_back(address);
  }
  for (const Address& address : egress_addresses(shared, host)) {
    if (!owners_.contains(address)) continue;
    throw Error("--egress-ip {} belongs to the tenant {}; give it to that tenant or to all", address.text(),
                owners_.at(address));
  }
}

std::vector<Address> Tenants::egress_for(const api::Attach& request, const Host& host) const {
  const auto tenant = addresses_.find(request.tenant);
  if (!request.tenant.empty() && tenant == addresses_.end()) {
    throw api::Failure(403, fmt::format("there is no tenant \"{0}\"; start `serve` with --tenant {0}=ADDRESS",
                                        printable(request.tenant)));
  }
  std::vector<std::string> wanted = request.egress_ips;
  if (wanted.empty() && request.tenant.empty()) {
    wanted = shared_;
  } else if (wanted.empty()) {
    for (const Family family : kFamilies) {
      const auto first = std::ranges::find(tenant->second, family, &Address::family);
      if (first != tenant->second.end()) wanted.push_back(first->text());
    }
  }
  if (wanted.empty() && !owners_.empty()) {
    throw api::Failure(403, "without an egress address the kernel could pick a tenant's; give --tenant or --egress-ip");
  }

  std::vector<Address> addresses = egress_addresses(wanted, host);
  for (const Address& address : addresses) {
    const auto owner = owners_.find(address);
    if ((owner == owners_.end() ? "" : owner->second) == request.tenant) continue;
    throw api::Failure(403,
                       fmt::format("{} {}; leave --egress-ip out, or name one of the sandbox's own", address.text(),
                                   owner == owners_.end() ? "is not this tenant's" : "is another tenant's"));
  }
  return addresses;
}

}  // namespace ng
