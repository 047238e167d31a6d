#include "policies/lock.h"

#include <algorithm>

namespace ng {

std::string lock_key(std::string_view place, std::string_view target) {
  std::string key(place);
  if (target.find('%') == std::string_view::npos) return key.append(target);
  return key.append(percent_decode(target).value_or(std::string(target)));
}

LockIndex::LockIndex(const LockTable& table) : table_(table) {
  entries_.reserve(table.entries.size());
  versions_.reserve(table.entries.size());
  for (const LockEntry& entry : table.entries) {
    entries_.emplace(lock_key(entry.place, entry.target), &entry);
    places_.insert(entry.place);
    if (entry.kind == LockEntry::Kind::kFile) versions_.insert(entry.package);
    for (const LockEntry::Linked& version : entry.linked) versions_.insert(version.package);
  }
}

std::vector<const LockedRegistry*> LockIndex::registries_at(const Name& host, Port port) const {
  std::vector<const LockedRegistry*> found;
  for (const LockedRegistry& each : table_.registries) {
    if (each.target.covers(host) && each.target.ports.contains(port)) found.push_back(&each);
  }
  return found;
}

std::optional<LockEntry> LockIndex::find(const Link& request) const {
  if (const auto own = entries_.find(lock_key(request.place(), request.target)); own != entries_.end()) {
    return *own->second;
  }
  const std::string path = lock_key("", request.target);
  for (const LockedRegistry* registry : registries_at(request.host, request.port)) {
    for (const std::string& base : registry->bases) {
      const std::string start = lock_key("", base);
      if (!path.starts_with(start + '/')) continue;
      const auto found = entries_.find(registry->ecosystem + path.substr(start.size()));
      if (found == entries_.end()) continue;
      LockEntry entry = *found->second;
      entry.target.insert(0, base);
      return entry;
    }
  }
  return std::nullopt;
}

bool LockIndex::is_apart(const RequestPattern& pattern, const Name& host, Port port) const {
  std::string start = "/";
  for (const std::string& segment : pattern.segments()) {
    if (segment.find('*') != std::string::npos) break;
    start += segment + '/';
  }
  return std::ranges::none_of(registries_at(host, port), [&](const LockedRegistry* registry) {
    return (lock_key("", registry->root) + '/').starts_with(start);
  });
}

}  // namespace ng
