#pragma once

#include <string>
#include <vector>

#include "launcher/host_options.h"
#include "launcher/trust.h"
#include "sandbox/sandbox.h"

// Under --upstream-proxy, a sandbox is to see neither the proxy nor its login. Without it, these change nothing.
namespace ng {

// For JAVA_TOOL_OPTIONS, MAVEN_OPTS and their like, whose other options stay.
std::string without_java_proxies(std::string_view text);

// Takes out of a command's variables those that set a proxy, the one that `env:VAR` names, and any other that holds
// the proxy's address or its login. Returns the names of those others, which the user would not expect to lose.
std::vector<std::string> hide_proxy_variables(Variables& variables, const HostOptions& options,
                                              const Proxying& proxying);

// Covers each file of settings that names a proxy with a copy that does not, and returns their paths. Comes after
// --isolate has chosen what to show.
std::vector<std::string> hide_proxy_settings(SandboxSpec& spec, const Variables& own, const Proxying& proxying);

}  // namespace ng
