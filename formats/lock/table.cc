#include "formats/lock/table.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <map>

#include "common/error.h"
#include "common/text.h"
#include "formats/lock/layout.h"
#include "formats/lock/registries.h"
#include "policies/matcher.h"
#include "policies/package.h"

namespace ng {
namespace {

// It goes into a path as it is.
bool fits_path(std::string_view word) {
  const auto fits = [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("-./@_+~!*'()").find(c) != std::string::npos;
  };
  return word.size() <= bound::kPackageNameBytes && std::ranges::all_of(word, fits);
}

bool is_digest(std::string_view text) {
  const size_t colon = text.find(':');
  const std::string_view name = text.substr(0, colon);
  const size_t digits = name == "sha512"   ? 128
                        : name == "sha384" ? 96
                        : name == "sha256" ? 64
                        : name == "sha1"   ? 40
                                           : 0;
  const auto is_digit = [](char c) { return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'f'); };
  return digits > 0 && text.size() == name.size() + 1 + digits && std::ranges::all_of(text.substr(colon + 1), is_digit);
}

void check_package(const LockFile& lock, const LockedPackage& package) {
  const auto refuse = [&](std::string_view cause) {
    throw Error("{}: \"{}\" {}; correct it, or write the lock file again", printable(lock.path),
                printable(Package{"", package.name, package.version}.text()), cause);
  };
  const bool in_registry = package.source == LockedPackage::Source::kRegistry;
  const bool may_have_slash = lock.ecosystem == "go" || package.name.starts_with('@');
  const bool well_named = !package.name.empty() && fits_path(package.name) && fits_path(package.version) &&
                          (may_have_slash || package.name.find('/') == std::string::npos) &&
                          package.version.find('/') == std::string::npos;
  if (in_registry && !well_named) refuse("is not the name and version of a package");
  if (package.files.size() > bound::kHashesOfName) refuse("has too many files");
  if (package.name.size() + package.version.size() > bound::kLinkBytes) refuse("has too long a name");
  for (const LockedFile& file : package.files) {
    if (!file.digest.empty() && !is_digest(file.digest)) refuse("has a hash that is not like sha256:HEX");
  }
}

// What the policy allows in any phase. If `widest`, without the limits on requests that only some phases have.
Policy in_all_phases(const Policy& policy, bool widest) {
  Policy all{.rules = policy.rules, .deny = policy.deny};
  std::erase_if(all.rules, [&](const Rule& rule) { return widest && rule.requests && !rule.phases.empty(); });
  for (Rule& rule : all.rules) rule.phases.clear();
  return all;
}

// The host of "git+ssh://git@host:22/path" or "git@host:path", if that is what it is like.
std::string host_in(std::string_view url) {
  if (const size_t scheme = url.find("://"); scheme != std::string_view::npos) url.remove_prefix(scheme + 3);
  url = url.substr(0, url.find('/'));
  url.remove_prefix(url.rfind('@') + 1);
  return lower(url.substr(0, url.find(':')));
}

// Two lock files may list one file. It may then have the hash of either.
void merge(LockEntry& known, const LockEntry& again) {
  for (const std::string& digest : again.digests) {
    if (std::ranges::count(known.digests, digest) == 0) known.digests.push_back(digest);
  }
  for (const LockEntry::Linked& version : again.linked) {
    const auto is_same = [&](const auto& other) {
      return other.package == version.package && other.digests == version.digests;
    };
    if (std::ranges::none_of(known.linked, is_same)) known.linked.push_back(version);
  }
}

class TableBuilder {
 public:
  TableBuilder(const Policy& policy, std::vector<LockedRegistry> registries)
      : matcher_(in_all_phases(policy, false)), widest_(in_all_phases(policy, true)) {
    for (LockedRegistry& registry : registries) add_registry(std::move(registry));
  }

  void prepare(std::span<const LockFile> locks, size_t packages) {
    for (const LockFile& lock : locks) {
      for (const LockedPackage& package : lock.packages) {
        if (package.source == LockedPackage::Source::kGit && !package.files.empty())
          git_hosts_.insert(host_in(package.files[0].url));
      }
    }
    table_.entries.reserve(packages + bound::kLockExtras);
    positions_.reserve(packages + bound::kLockExtras);
  }

  void add(const LockFile& lock, const LockedPackage& package) {
    check_package(lock, package);
    const std::string name = lock.ecosystem == "pypi" ? normal_name(lock.ecosystem, package.name) : package.name;
    const std::string url = Package{lock.ecosystem, name, package.version}.url();
    std::string usual;  // the path that any registry has its file at
    if (package.source == LockedPackage::Source::kRegistry) {
      for (LockEntry& entry : registry_entries(lock.ecosystem, package, url)) {
        if (entry.kind == LockEntry::Kind::kFile) usual = entry.target;
        add(std::move(entry));
      }
    }
    for (const LockedFile& file : package.files) {
      if (file.url.empty() || is_at_registry(file.url, usual)) continue;
      const auto link = package.source == LockedPackage::Source::kGit ? std::nullopt : Link::parse(file.url);
      if (link) {
        LockEntry entry{link->place(), link->target, LockEntry::Kind::kFile, url};
        if (!file.digest.empty()) entry.digests = {file.digest};
        add(std::move(entry));
      }
      const std::string trouble = link ? trouble_with(*link, lock, package) : trouble_with(file.url, package);
      if (trouble.empty()) continue;
      Stranded& group = stranded_[{lock.path, trouble + (usual.empty() || !trouble.ends_with("allow")
                                                             ? ""
                                                             : "; a preset's registry may serve as its mirror")}];
      if (group.count == 0) group.first = Package{"", package.name, package.version}.text();
      if (std::exchange(group.last, &package) != &package) ++group.count;
    }
  }

  void add(LockEntry entry) {
    const auto [position, is_new] = positions_.try_emplace(lock_key(entry.place, entry.target), table_.entries.size());
    LockEntry& known = is_new ? table_.entries.emplace_back(std::move(entry)) : table_.entries[position->second];
    if (!is_new) merge(known, entry);
    size_t hashes = known.digests.size();
    for (const LockEntry::Linked& version : known.linked) hashes += std::max<size_t>(1, version.digests.size());
    if (hashes <= bound::kHashesOfName) return;
    throw Error("the lock files list more than {} versions and hashes of {}; write them again", bound::kHashesOfName,
                printable(known.package));
  }

  void finish(Policy& policy) && {
    policy.lock = std::move(table_);
    for (const auto& [key, group] : stranded_) {
      if (policy.lock_warnings.size() == bound::kNotices) break;
      const std::string others = group.count == 1 ? " is" : fmt::format(" and {} more are", group.count - 1);
      policy.lock_warnings.push_back(
          fmt::format("{}: {}{} {}", printable(key.first), printable(group.first), others, key.second));
    }
  }

 private:
  struct Stranded {
    std::string first;
    const LockedPackage* last = nullptr;
    size_t count = 0;
  };

  void add_registry(LockedRegistry registry) {
    const auto is_same = [&](const LockedRegistry& other) { return text_of(other) == text_of(registry); };
    if (std::ranges::any_of(table_.registries, is_same)) return;
    if (table_.registries.size() == bound::kLockedRegistries) {
      throw Error("the lock files and presets name more than {} registries; use fewer", bound::kLockedRegistries);
    }
    if (registry.target.kind == Target::Kind::kName && matcher_.judge(registry.target.name, {443}).allowed()) {
      usual_starts_.push_back("https://" + registry.target.name.text() + registry.root);
    }
    table_.registries.push_back(std::move(registry));
  }

  bool is_at_registry(std::string_view url, std::string_view usual) const {
    if (usual.empty() || !url.ends_with(usual)) return false;
    return std::ranges::count(usual_starts_, url.substr(0, url.size() - usual.size())) > 0;
  }

  // A host that a registry's files are on is held to the lock as well, unless rules on requests say what it is for, or
  // git needs it.
  std::string trouble_with(const Link& link, const LockFile& lock, const LockedPackage& package) {
    Verdict verdict = widest_.judge(link.host, link.port);
    if (!verdict.allowed() || verdict.limits_requests()) verdict = matcher_.judge(link.host, link.port);
    if (!verdict.allowed()) return fmt::format("on {}, which the policy does not allow", link.authority());
    if (verdict.limits_requests()) {
      const auto path = RequestPath::parse(link.target);
      if (path && verdict.allows_request("GET", *path)) return "";
      return fmt::format("on {}, at a path that the policy does not allow", link.authority());
    }
    if (package.source == LockedPackage::Source::kRegistry && !git_hosts_.contains(link.host.text())) {
      if (held_.insert(link.place()).second)
        add_registry(registry_at(lock.ecosystem, {.name = link.host, .ports = Ports(link.port)}, ""));
      return fmt::format("on {}, which is therefore held to the lock; to be sure of that, allow it by --preset {}={}",
                         link.authority(), lock.ecosystem, link.origin());
    }
    if (verdict.verify == Verify::kAddress) {
      return fmt::format("on {}, where no hash is checked unless its rule has `requests`", link.authority());
    }
    return "";
  }

  std::string trouble_with(std::string_view url, const LockedPackage& package) const {
    const std::string host = host_in(url);
    if (package.source != LockedPackage::Source::kGit) {
      return fmt::format("on {}, at a URL that cannot be held to the lock", printable(host));
    }
    const auto name = Name::parse(host);
    if (name && matcher_.judge(*name).allowed()) return "";
    return fmt::format("in git on {}, which the policy does not allow", printable(host));
  }

  const Matcher matcher_;
  const Matcher widest_;
  LockTable table_;
  absl::flat_hash_map<std::string, size_t> positions_;
  absl::flat_hash_set<std::string> held_;
  absl::flat_hash_set<std::string> git_hosts_;
  std::vector<std::string> usual_starts_;
  std::map<std::pair<std::string, std::string>, Stranded> stranded_;  // by lock file and trouble
};

// Returns the number of packages.
size_t check_sizes(std::span<const LockFile> locks) {
  size_t packages = 0;
  size_t files = 0;
  for (const LockFile& lock : locks) {
    packages += lock.packages.size();
    for (const LockedPackage& package : lock.packages) files += package.files.size();
  }
  if (packages <= bound::kLockedPackages && files <= bound::kLockedFiles) return packages;
  throw Error("the lock files together list more than {} packages or {} files; run with fewer of them",
              bound::kLockedPackages, bound::kLockedFiles);
}

}  // namespace

void add_locks(Policy& policy, std::span<const LockFile> locks, const std::vector<std::string>& kept) {
  const size_t packages = check_sizes(locks);
  std::vector<std::string> ecosystems;
  std::vector<LockEntry> common;
  for (const LockFile& lock : locks) {
    if (std::ranges::count(ecosystems, lock.ecosystem) > 0) continue;
    ecosystems.push_back(lock.ecosystem);
    std::ranges::move(common_entries(lock.ecosystem), std::back_inserter(common));
  }
  std::vector<LockedRegistry> registries = take_registries(policy.rules, ecosystems);
  std::ranges::transform(kept, std::back_inserter(registries), parse_registry);
  for (const LockFile& lock : locks) {
    if (std::ranges::count(registries, lock.ecosystem, &LockedRegistry::ecosystem) > 0) continue;
    throw Error(
        "{0} needs a registry to narrow, and never opens one; add --preset {1} or --preset {1}=URL, or put that in the "
        "policy's `presets`",
        printable(lock.path), lock.ecosystem);
  }
  TableBuilder builder(policy, std::move(registries));
  builder.prepare(locks, packages);
  for (const LockFile& lock : locks) {
    for (const LockedPackage& package : lock.packages) builder.add(lock, package);
  }
  for (LockEntry& entry : common) builder.add(std::move(entry));  // last, since pip and npm can be locked too
  std::move(builder).finish(policy);
}

}  // namespace ng
