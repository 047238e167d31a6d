#pragma once

#include <string>
#include <vector>

#include "gate/orders.h"

namespace ng {

// What the operator says of the machine, as it was typed.
struct HostOptions {
  std::vector<std::string> upstream_dns;
  std::vector<std::string> dns_search;
  std::vector<std::string> treat_as_public;
  std::vector<std::string> egress_ip;
  std::vector<std::string> upstream_ca;
  std::vector<std::string> secret_from;
  std::string upstream_proxy;
  std::vector<std::string> no_proxy;
  std::vector<std::string> invented_range;
  bool is_trial = false;  // `doctor`, which speaks of proxies itself
  bool attached = false;  // `serve`: the sandboxes are made by others
};

// The host's network as it is now, with the options applied. Throws Error.
order::SetHost survey_host(const HostOptions& options);
// Throws Error unless each is an address that the host holds, and no family has two.
std::vector<Address> egress_addresses(const std::vector<std::string>& texts, const Host& host,
                                      std::string_view flag = "--egress-ip");

}  // namespace ng
