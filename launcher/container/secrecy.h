#pragma once

#include "launcher/container/command_line.h"
#include "launcher/host_options.h"
#include "launcher/provision.h"
#include "launcher/proxying.h"

// What a command line would bring into a container besides variables, and may hold a secret or a proxy's login.
namespace ng {

// Throws Error if a secret's value is in the arguments, or in an option that goes to the container.
void check_no_value_in(const ContainerCommand& command, const Provision& provision);

// An --env-file with placeholders for the values, and without the lines that would still show one or the upstream
// proxy.
std::string env_file_copy(std::string_view text, const Provision& provision, const HostOptions& options,
                          const Proxying& proxying);

}  // namespace ng
