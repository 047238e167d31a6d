#pragma once

#include <deque>
#include <map>
#include <vector>

#include "common/event.h"

namespace ng {

// The latest distinct blocks and notes, for `watch`. Each reason has its own share, so a flood of one hides no other.
class RecentNotices {
 public:
  struct Notice {
    uint64_t number = 0;  // from 1
    std::string subject;
    Event event;
  };

  // Does nothing if one with this subject and reason is still here.
  void add(std::string subject, const Event& event);
  std::vector<const Notice*> after(uint64_t number) const;  // in order

 private:
  std::map<Reason, std::deque<Notice>> notices_;
  uint64_t count_ = 0;
};

}  // namespace ng
