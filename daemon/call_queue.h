#pragma once

#include <deque>

#include "daemon/server.h"

namespace ng::api {

// Passes on the calls about each sandbox one at a time, in the order in which they came.
class CallQueue {
 public:
  // The sandbox is busy until `on_turn` has answered the call or thrown.
  CallQueue(Loop& loop, std::function<void(const Call&)> on_turn);

  void add(Call call);
  // Makes the sandbox busy for work that is no call. Each hold() needs one release().
  void hold(const std::string& id);
  void release(const std::string& id);
  bool is_busy(const std::string& id) const { return lines_.contains(id); }

 private:
  struct Line {
    size_t holds = 0;
    std::deque<Call> waiting;
  };

  void pass_on(Call call);
  void resume();

  std::function<void(const Call&)> on_turn_;
  std::map<std::string, Line> lines_;
  std::deque<std::string> released_;
  Timer resumer_;
};

}  // namespace ng::api
