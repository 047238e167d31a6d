#pragma once

// /etc/hosts, /etc/nsswitch.conf and the search list of /etc/resolv.conf, read as glibc reads them.

#include <string>
#include <vector>

#include "common/name.h"

namespace ng {

inline constexpr const char* kHostsFile = "/etc/hosts";
inline constexpr const char* kNsswitchFile = "/etc/nsswitch.conf";
inline constexpr const char* kResolvConf = "/etc/resolv.conf";

// Empty if there is no such file. Throws Error.
std::string read_name_file(const char* path);
// Differs after the file has changed.
std::string stamp_of(const char* path);

// A line "NAME ADDRESS CANONICAL-NAME" for each name and address, in the order of the names and then of the file.
std::string index_hosts(std::string_view hosts);
// The names in such an index that have an address which a policy could open.
std::vector<Name> reachable_names(std::string_view index);
// A hosts file of the names that lead to 127.0.0.1 or ::1.
std::string loopback_hosts(std::string_view hosts);

enum class HostsOrder : uint8_t { kFirst, kAfterDns, kUnused };
HostsOrder hosts_order(std::string_view nsswitch);

struct SearchList {
  std::vector<Name> domains;
  std::vector<std::string> options;  // those that bear on which names a client asks for

  bool dotted_host = false;

  std::string text() const;  // as lines of a resolv.conf
};
SearchList parse_search_list(std::string_view resolv_conf, std::string_view host_name);
// With $LOCALDOMAIN in its place, if that is set. Empty if the file cannot be read.
SearchList host_search_list();
// The gate as name server, and that list.
std::string sandbox_resolv_conf();

}  // namespace ng
