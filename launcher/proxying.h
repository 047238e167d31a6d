#pragma once

#include <string>
#include <vector>

#include "common/host.h"
#include "launcher/host_options.h"
#include "launcher/trust.h"
#include "policies/web_proxy.h"

namespace ng {

// What --upstream-proxy, --no-proxy and --invented-range say, given the caller's variables. Throws Error.
Proxying read_proxying(const HostOptions& options, const Variables& own, const Host& host, const HostNames& names);

// The variable of `--upstream-proxy env:VAR`. Empty for a URL.
std::string upstream_proxy_variable(const HostOptions& options);
// no_proxy or NO_PROXY, whichever counts. Empty if neither is set.
std::string no_proxy_variable(const Variables& own);

}  // namespace ng
