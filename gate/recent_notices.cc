#include "gate/recent_notices.h"

#include <algorithm>

#include "common/limits.h"

namespace ng {

void RecentNotices::add(std::string subject, const Event& event) {
  std::deque<Notice>& alike = notices_[event.reason];
  if (std::ranges::count(alike, subject, &Notice::subject) > 0) return;
  if (alike.size() == bound::kNotices) alike.pop_front();
  alike.push_back({++count_, std::move(subject), event});
}

std::vector<const RecentNotices::Notice*> RecentNotices::after(uint64_t number) const {
  std::vector<const Notice*> found;
  for (const auto& [reason, alike] : notices_) {
    for (const Notice& notice : alike) {
      if (notice.number > number) found.push_back(&notice);
    }
  }
  std::ranges::sort(found, {}, &Notice::number);
  return found;
}

}  // namespace ng
