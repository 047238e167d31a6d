#include "daemon/run_sockets.h"

#include <fcntl.h>

#include <set>

#include "common/text.h"
#include "daemon/client.h"
#include "io/file.h"

namespace ng::api {

Fd connect_to_run(const std::string& socket, bool own_only) {
  Fd connection(must(::socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "open a socket"));
  ucred server{};
  socklen_t size = sizeof server;
  const UnixAddress address(socket);
  const bool reached = connect(connection.get(), address.get(), address.size) == 0 &&
                       getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &server, &size) == 0 &&
                       fcntl(connection.get(), F_SETFL, 0) == 0;
  return reached && (server.uid == geteuid() || (geteuid() == 0 && !own_only)) ? std::move(connection) : Fd();
}

// Anyone can put any text into this table.
std::vector<std::string> run_sockets() {
  const std::string table = read_file("/proc/self/net/unix", bound::kUnixTableBytes);
  const std::string start = run_socket("run-");
  std::set<std::string> found;
  for (const std::string_view line : split(table, '\n')) {
    const std::string name(line.substr(line.rfind(' ') + 1));
    const bool fits = name.starts_with(start) && name.size() == start.size() + 8 &&
                      name.find_first_not_of("0123456789abcdef", start.size()) == std::string::npos;
    if (fits && found.size() < bound::kListedRuns && !found.contains(name) && connect_to_run(name, /*own_only=*/true))
      found.insert(name);
  }
  return {found.begin(), found.end()};
}

}  // namespace ng::api
