#pragma once

// namegate as a CNI plugin: a client of the daemon that a container runtime starts once for each operation.
namespace ng::cni {

// Whether the program was started under the name namegate-cni, or with CNI_COMMAND set and no arguments.
bool is_invoked(int argc, char** argv);

// Reads the environment and standard input, prints the result or the error as JSON, and returns the exit status.
int run_plugin();

}  // namespace ng::cni
