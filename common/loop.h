#pragma once

#include <sys/epoll.h>

#include <functional>
#include <map>
#include <vector>

#include "common/clock.h"
#include "common/fd.h"

namespace ng {

class Watch;
class Timer;

// One thread's event loop. A turn runs the deadlines that are due, the ready watches, and then the other timers.
// A callback may destroy any Watch or Timer, its own included; a destroyed one is never called again.
class Loop {
 public:
  Loop();
  Loop(const Loop&) = delete;

  Time now() const { return now_; }  // the start of this turn
  void turn();                       // waits until there is something to do, and does it

 private:
  friend class Watch;
  friend class Timer;

  using Timers = std::multimap<Time, Timer*>;

  void run_due(Timers& timers) const;

  Fd epoll_;
  Time now_ = Clock::now();
  std::vector<epoll_event> ready_;
  Timers deadlines_;
  Timers timers_;
};

// Calls back with the epoll events of a descriptor, which must outlive the watch. Throws Error if epoll is full.
class Watch {
 public:
  using Callback = std::function<void(uint32_t events)>;

  Watch(Loop& loop, int fd, uint32_t events, Callback callback);
  Watch(const Watch&) = delete;
  ~Watch();

  // Also reports again, in the next turn, whatever an edge-triggered descriptor is still ready for.
  void listen(uint32_t events);
  void on(Callback callback) { callback_ = std::move(callback); }

 private:
  friend class Loop;

  Loop& loop_;
  int fd_;
  Callback callback_;
};

class Timer {
 public:
  // A deadline runs before any byte that is read after its time, however long the process was stopped.
  enum class Kind : uint8_t { kOrdinary, kDeadline };

  Timer(Loop& loop, std::function<void()> callback, Kind kind = Kind::kOrdinary)
      : loop_(loop), queue_(kind == Kind::kDeadline ? loop.deadlines_ : loop.timers_), callback_(std::move(callback)) {}
  Timer(const Timer&) = delete;
  ~Timer() { cancel(); }

  // Each replaces the time set before.
  void at(Time when);
  void after(Duration wait) { at(loop_.now() + wait); }
  // Keeps the time set before if that is earlier.
  void by(Time when);
  void at_end_of_turn() { by(loop_.now()); }
  void cancel();

 private:
  friend class Loop;

  Loop& loop_;
  Loop::Timers& queue_;
  std::function<void()> callback_;
  Loop::Timers::iterator entry_;
  bool armed_ = false;
};

}  // namespace ng
