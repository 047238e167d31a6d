#pragma once

// namegate in front of runc: containerd starts it for each operation on a gated pod's containers. It gives a new
// container its sandbox's placeholders and CA, and then becomes runc. It never has a secret's value.
namespace ng::oci {

// namegate --as-runc STATE_DIRECTORY RUNC ARGUMENT...
bool is_invoked(int argc, char** argv);

// Returns only on a failure, with the exit status.
int run_wrapper(int argc, char** argv);

}  // namespace ng::oci
