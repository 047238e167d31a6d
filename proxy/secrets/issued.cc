#include "proxy/secrets/issued.h"

#include <algorithm>

#include "common/limits.h"

namespace ng {

void Issued::add(Kind kind, std::string_view shown, Entry entry) {
  if (const auto old = entries_.find({kind, std::string(shown)}); old != entries_.end()) erase(old);
  bytes_ += shown.size() + entry.real.size();
  entry.last_use = ++uses_;
  entries_.emplace(std::pair(kind, std::string(shown)), std::move(entry));
  while (entries_.size() > bound::kIssued || bytes_ > bound::kIssuedBytes) {
    erase(std::ranges::min_element(entries_, {}, [](const auto& each) { return each.second.last_use; }));
  }
}

const Issued::Entry* Issued::find(Kind kind, std::string_view shown) {
  const auto found = entries_.empty() ? entries_.end() : entries_.find({kind, std::string(shown)});
  if (found == entries_.end()) return nullptr;
  found->second.last_use = ++uses_;
  return &found->second;
}

void Issued::forget_cookies() {
  for (auto each = entries_.begin(); each != entries_.end();) {
    const auto entry = each++;
    if (entry->first.first == Kind::kCookie) erase(entry);
  }
}

void Issued::erase(Entries::iterator entry) {
  bytes_ -= entry->first.second.size() + entry->second.real.size();
  entries_.erase(entry);
}

}  // namespace ng
