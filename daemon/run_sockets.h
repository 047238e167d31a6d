#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/fd.h"

// The control socket that a run has unless it is given a path. It is abstract: such a name exists only in the network
// namespace where the run was started, so no sandbox can reach it, remove it or put another in its place. It has no
// file mode either, so both ends check the other's user.
namespace ng::api {

inline std::string run_socket(std::string_view id) { return "@namegate/" + std::string(id); }
inline bool is_run_socket(std::string_view path) { return path.starts_with(run_socket("")); }

// A blocking connection to one, if it listens, has room, and is this user's. Root may use any.
Fd connect_to_run(const std::string& socket, bool own_only = false);
// This user's, also for root: anyone can listen under such a name. Throws Error.
std::vector<std::string> run_sockets();

}  // namespace ng::api
