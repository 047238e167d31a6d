#include "launcher/host_names.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include <algorithm>

#include "common/error.h"
#include "common/text.h"
#include "io/file.h"
#include "sandbox/name_files.h"

namespace ng {

HostNamesReader::HostNamesReader(bool attached)
    : attached_(attached), covered_(attached ? -1 : open(kHostsFile, O_PATH | O_CLOEXEC)) {}

// The mount that covers the file goes when the host puts another file in its place, as editors do.
void HostNamesReader::read_hosts() {
  struct stat first{};
  struct stat now{};
  fstat(covered_.get(), &first);
  const bool exists = stat(kHostsFile, &now) == 0;
  const bool uncovered = exists && !attached_ && (first.st_dev != now.st_dev || first.st_ino != now.st_ino);
  if (uncovered && (access(kHostsFile, W_OK) == 0 || now.st_uid == geteuid())) {
    throw Error("it is a new file, which the command could have written; start again to use it");
  }
  const HostsOrder order = hosts_order(read_name_file(kNsswitchFile));
  names_.hosts = order == HostsOrder::kUnused ? "" : index_hosts(read_name_file(kHostsFile));
  names_.hosts_last = order == HostsOrder::kAfterDns;
  names_.copied = attached_ || uncovered ? reachable_names(names_.hosts) : std::vector<Name>();
}

const HostNames& HostNamesReader::read(const std::vector<Name>& more_domains) {
  try {
    const std::string stamp = stamp_of(kHostsFile) + stamp_of(kNsswitchFile);
    if (stamp != stamp_) read_hosts();
    stamp_ = stamp;
  } catch (const Error& error) {
    if (std::exchange(said_, error.what()) != error.what()) say(fmt::format("not reading {}: {}", kHostsFile, said_));
  }
  // A sandbox keeps the list that it started with.
  const SearchList list = host_search_list();
  for (const std::string& option : list.options) {
    if (option.starts_with("ndots:")) names_.ndots = parse_number(option.substr(6)).value_or(1);
  }
  const std::vector<Name>& current = list.domains;
  const std::vector<Name> earlier = std::exchange(names_.search, {});
  for (const auto* domains : {&current, &more_domains, &earlier}) {
    for (const Name& domain : *domains) {
      if (names_.search.size() == 2 * bound::kSearchDomains || std::ranges::count(names_.search, domain) > 0) continue;
      names_.search.push_back(domain);
    }
  }
  return names_;
}

bool names_this_machine(const Policy& policy) {
  utsname machine{};
  uname(&machine);
  const std::string own = lower(machine.nodename);
  const auto is_own = [&](const Target& target) {
    const std::string& name = target.name.text();
    return target.kind == Target::Kind::kName && (name == own || name == own.substr(0, own.find('.')));
  };
  const auto has_own = [&](const Rule& rule) { return std::ranges::any_of(rule.targets, is_own); };
  return std::ranges::any_of(policy.rules, has_own) || std::ranges::any_of(policy.private_names, has_own);
}

}  // namespace ng
