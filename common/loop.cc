#include "common/loop.h"

#include "common/error.h"
#include "common/limits.h"

namespace ng {

Loop::Loop() : epoll_(must(epoll_create1(EPOLL_CLOEXEC), "create an epoll instance")) {}

void Loop::turn() {
  const Time start = Clock::now();
  Time wake = start + 1h;
  for (const Timers* timers : {&deadlines_, &timers_}) {
    if (!timers->empty()) wake = std::clamp(timers->begin()->first, start, wake);
  }
  const int wait = static_cast<int>(std::chrono::ceil<milliseconds>(wake - start).count());
  ready_.resize(bound::kWorkPerTurn);
  ready_.resize(std::max(0, epoll_pwait(epoll_.get(), ready_.data(), bound::kWorkPerTurn, wait, nullptr)));
  now_ = Clock::now();

  run_due(deadlines_);
  // Callbacks are copied before the call, because each may destroy its owner.
  for (const epoll_event& event : ready_) {
    if (event.data.ptr) Watch::Callback(static_cast<Watch*>(event.data.ptr)->callback_)(event.events);
  }
  ready_.clear();
  run_due(timers_);
}

void Loop::run_due(Timers& timers) const {
  while (!timers.empty() && timers.begin()->first <= now_) {
    Timer* timer = timers.begin()->second;
    timer->cancel();
    std::function<void()>(timer->callback_)();
  }
}

Watch::Watch(Loop& loop, int fd, uint32_t events, Callback callback)
    : loop_(loop), fd_(fd), callback_(std::move(callback)) {
  epoll_event event{.events = events, .data = {.ptr = this}};
  const int result = epoll_ctl(loop_.epoll_.get(), EPOLL_CTL_ADD, fd_, &event);
  if (result < 0 && errno == ENOSPC) throw Error("epoll is full; raise the sysctl fs.epoll.max_user_watches");
  must(result, "watch a descriptor");
}

Watch::~Watch() {
  epoll_ctl(loop_.epoll_.get(), EPOLL_CTL_DEL, fd_, nullptr);
  for (epoll_event& event : loop_.ready_) {
    if (event.data.ptr == this) event.data.ptr = nullptr;
  }
}

void Watch::listen(uint32_t events) {
  epoll_event event{.events = events, .data = {.ptr = this}};
  epoll_ctl(loop_.epoll_.get(), EPOLL_CTL_MOD, fd_, &event);
}

void Timer::at(Time when) {
  cancel();
  entry_ = queue_.emplace(when, this);
  armed_ = true;
}

void Timer::by(Time when) {
  if (!armed_ || when < entry_->first) at(when);
}

void Timer::cancel() {
  if (std::exchange(armed_, false)) queue_.erase(entry_);
}

}  // namespace ng
