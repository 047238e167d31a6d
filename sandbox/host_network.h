#pragma once

#include <functional>
#include <string>
#include <vector>

#include "common/host.h"
#include "common/loop.h"
#include "sandbox/netlink.h"

namespace ng {

// Fills `own` and `routed`, from every routing table. Throws Error.
Host read_host();

// The name servers in /etc/resolv.conf, those on loopback too. Empty if it names none.
// Throws Error if it cannot be read, or if all that it names have a zone.
std::vector<Endpoint> host_resolvers();
std::vector<Endpoint> parse_resolvers(std::string_view resolv_conf);

// Calls back soon after the host's addresses, routes or files of names may have changed.
// If the callback throws Error, that is said once and it is called again every second.
// Make it before reading them, so that no change falls in between.
class HostWatch {
 public:
  HostWatch(Loop& loop, std::function<void()> on_change);

 private:
  void drain();
  void check();

  std::function<void()> on_change_;
  RouteSocket changes_;
  Watch watch_;
  Timer timer_;
  Loop& loop_;
  std::string files_stamp_;
  bool changed_ = false;
  bool failing_ = false;
};

}  // namespace ng
