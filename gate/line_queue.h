#pragma once

#include <list>
#include <string>

#include "common/loop.h"

namespace ng {

// Lines on their way into a non-blocking pipe. Nobody waits for it: past a bound, lines are turned away.
class LineQueue {
 public:
  // One writer's lines among those that wait. No writer may have more waiting than there is room left, so however
  // many flood the queue, another still finds room.
  class Share {
    friend LineQueue;
    struct Line {
      uint64_t end;  // in all that the queue was ever given
      size_t bytes;
    };
    std::list<Line> lines_;
    size_t bytes_ = 0;
  };

  LineQueue(Loop& loop, Fd pipe);

  bool has_room(Share& share) const;
  void add(Share& share, std::string_view line);
  // Happens by itself at the end of a turn. False if the pipe has not taken everything.
  bool flush();

 private:
  Fd pipe_;
  std::string unsent_;
  uint64_t added_ = 0;
  Watch watch_;
  Timer flusher_;
};

}  // namespace ng
