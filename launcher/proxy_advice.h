#pragma once

#include <span>
#include <string>
#include <vector>

#include "launcher/host_options.h"
#include "launcher/trust.h"
#include "policies/policy.h"
#include "sandbox/doors.h"

// What the operator is told of web proxies. Each function returns whole sentences, and prints nothing.
namespace ng {

// That the variables name a proxy that the gate does not use; or else what it has made of $no_proxy, and which
// variables and files proxy_hiding.h has `withheld` and `covered`.
std::vector<std::string> proxy_notices(const HostOptions& options, const Variables& own,
                                       const std::vector<std::string>& withheld = {},
                                       const std::vector<std::string>& covered = {});

// Empty unless allowing the target opens one of the proxies.
std::string proxy_warning(const Target& allowed, const Policy& policy, std::span<const WebProxy> known);
std::string proxy_warning(const PortPair& host_port, std::span<const WebProxy> known, const Host& host);

// One for each target that opens a known proxy, and one for what cannot hold for names that the proxy resolves.
std::vector<std::string> proxy_warnings(const Policy& policy, const Proxying& proxying);

}  // namespace ng
