#pragma once

#include <atomic>
#include <deque>
#include <list>
#include <string>
#include <thread>

#include "common/loop.h"

namespace ng {

// Work that would hold the loop up, done on a few threads.
class BackgroundTasks {
 public:
  using Then = std::function<void(const std::string& error)>;  // empty unless the work threw

  explicit BackgroundTasks(Loop& loop);
  // `work` must touch nothing that the loop does. `then` runs on the loop, in a later turn.
  void run(std::function<void()> work, Then then);
  // Waits for what has begun, and forgets the rest.
  void stop();

 private:
  struct Job {
    std::function<void()> work;
    Then then;
  };
  struct Running {
    Job job;
    std::string error;
    std::atomic<bool> done = false;
    std::jthread thread;
  };

  void start_waiting();
  void collect();

  Fd bell_;
  Watch watch_;
  std::deque<Job> waiting_;
  std::list<Running> running_;
};

}  // namespace ng
