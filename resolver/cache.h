#pragma once

#include <absl/container/flat_hash_map.h>

#include "resolver/answer.h"

namespace ng {

// One sandbox's replies, for as long as their TTL. A reply enters only once its pins are in the kernel, and those
// outlast it, so a hit needs no more work.
class Cache {
 public:
  struct Entry {
    Reply reply;
    Time expiry;
  };

  const Entry* find(const Question& question, Time now) const {
    const auto found = entries_.find(question);
    return found != entries_.end() && found->second.expiry > now ? &found->second : nullptr;
  }

  void put(const Question& question, Entry entry, Time now) {
    size_t size = 0;
    for (const std::string& data : entry.reply.records) size += sizeof(std::string) + data.size();
    if (entry.expiry <= now || size > bound::kCachedRecordBytes) return;
    if (entries_.size() >= bound::kCachedAnswers) {
      // The expired go, and every fourth of the rest, so that this scan is rare.
      size_t count = 0;
      absl::erase_if(entries_, [&](const auto& item) { return item.second.expiry <= now || ++count % 4 == 0; });
    }
    entries_.insert_or_assign(question, std::move(entry));
  }

  void clear() { entries_ = {}; }

 private:
  absl::flat_hash_map<Question, Entry> entries_;
};

}  // namespace ng
