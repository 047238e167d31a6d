#pragma once

#include "common/fd.h"
#include "resolver/host_names.h"

namespace ng {

// Follows the host's /etc/hosts and search list. A file that cannot be used is named once, and what was known stays.
class HostNamesReader {
 public:
  // `attached`: the sandboxes' files are a runtime's affair. Otherwise a sandbox is yet to start, as our user and with
  // a file of ours mounted on /etc/hosts.
  explicit HostNamesReader(bool attached);

  const HostNames& read(const std::vector<Name>& more_domains);

 private:
  void read_hosts();

  bool attached_;
  Fd covered_;  // that /etc/hosts, held so that no other file gets its inode
  std::string stamp_;
  std::string said_;
  HostNames names_;
};

// Whether a rule or --private has the machine's own name, which then must not stand for the sandbox.
bool names_this_machine(const Policy& policy);

}  // namespace ng
