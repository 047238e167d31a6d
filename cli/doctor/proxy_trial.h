#pragma once

#include <string>

#include "common/name.h"
#include "launcher/host_options.h"

namespace ng {

// Asks https://NAME/ for its head, from a sandbox whose gate leaves through the upstream proxy. Returns what happened,
// or throws Error with the gate's own words.
std::string try_upstream_proxy(const HostOptions& options, const WebProxy& proxy, const Name& name);

// That sandbox's command is `doctor` itself, since the machine may have no other client. There, this makes the request
// and exits. Elsewhere it returns.
void run_if_trial_client(const Name& name);

}  // namespace ng
