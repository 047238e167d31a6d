#include "proxy/lock/state.h"

#include "common/limits.h"
#include "policies/package.h"

namespace ng {
namespace {

size_t bytes_of(const LockEntry& entry) {
  constexpr size_t kDigestBytes = 176;
  size_t bytes = (2 * (sizeof entry + entry.target.size())) + entry.package.size();
  for (const LockEntry::Linked& version : entry.linked) bytes += (2 + version.digests.size()) * kDigestBytes;
  return bytes + (entry.digests.size() * kDigestBytes);
}

}  // namespace

std::optional<LockEntry> LockState::find_exactly(const LockIndex& lock, const Link& request) const {
  const std::string key = lock_key(request.place(), request.target);
  for (const auto* links : {&links_, &older_links_}) {
    if (const auto found = links->find(key); found != links->end()) return found->second;
  }
  return lock.find(request);
}

std::optional<LockEntry> LockState::find(const LockIndex& lock, const Link& request) const {
  constexpr std::string_view kMetadata = ".metadata";  // of the file whose link it is added to (PEP 658)
  for (const size_t end : {std::string::npos, request.target.find('?')}) {
    Link asked = request;
    asked.target = request.target.substr(0, end);
    if (auto entry = find_exactly(lock, asked)) return entry;
    const size_t suffix = asked.target.rfind(kMetadata);
    if (suffix == std::string::npos) continue;
    const bool at_end = asked.target.ends_with(kMetadata);
    asked.target.erase(suffix, kMetadata.size());
    auto file = find_exactly(lock, asked);
    if (!file || file->kind != LockEntry::Kind::kFile || ecosystem_of(file->package) != "pypi") continue;
    file->target.insert(at_end ? file->target.size() : std::min(file->target.find('?'), file->target.size()),
                        kMetadata);
    return LockEntry{.target = file->target, .kind = LockEntry::Kind::kMetadata, .package = file->package};
  }
  return std::nullopt;
}

bool LockState::learn(const LockIndex& lock, const Link& link, LockEntry entry, Time now) {
  if (places_.size() >= bound::kLockedRegistries && !places_.contains(link.place())) return false;
  places_.emplace(link.place(), now);
  if (entry.digests.empty() && find_exactly(lock, link)) return true;
  if (bytes_ > bound::kLearnedLinkBytes) {
    older_links_ = std::exchange(links_, {});
    bytes_ = 0;
  }
  entry.target = link.target;
  const size_t bytes = bytes_of(entry);
  LockEntry& kept = links_[lock_key(link.place(), link.target)];
  bytes_ += bytes - (kept.target.empty() ? 0 : bytes_of(kept));
  kept = std::move(entry);
  return true;
}

bool LockState::leads_to(const Link& link, Time time) const {
  const auto found = places_.find(link.place());
  return found != places_.end() && found->second <= time;
}

}  // namespace ng
