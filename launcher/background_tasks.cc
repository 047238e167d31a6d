#include "launcher/background_tasks.h"

#include <sys/eventfd.h>

#include "common/error.h"
#include "common/limits.h"

namespace ng {

BackgroundTasks::BackgroundTasks(Loop& loop)
    : bell_(must(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "make an eventfd")),
      watch_(loop, bell_.get(), EPOLLIN, [this](uint32_t) { collect(); }) {}

void BackgroundTasks::run(std::function<void()> work, Then then) {
  waiting_.push_back({std::move(work), std::move(then)});
  start_waiting();
}

void BackgroundTasks::start_waiting() {
  for (; !waiting_.empty() && running_.size() < bound::kBackgroundTasks; waiting_.pop_front()) {
    Running& running = running_.emplace_back();
    running.job = std::move(waiting_.front());
    const auto work = [this, &running] {
      try {
        running.job.work();
      } catch (const Error& error) {
        running.error = error.what();
      }
      running.done = true;
      eventfd_write(bell_.get(), 1);
    };
    try {
      running.thread = std::jthread(work);
    } catch (const std::system_error&) {  // out of threads: slow is better than undone
      work();
    }
  }
}

void BackgroundTasks::collect() {
  eventfd_t rings = 0;
  eventfd_read(bell_.get(), &rings);
  std::list<Running> finished;
  for (auto next = running_.begin(); next != running_.end();) {
    if (const auto each = next++; each->done) finished.splice(finished.end(), running_, each);
  }
  for (const Running& each : finished) each.job.then(each.error);
  start_waiting();
}

void BackgroundTasks::stop() {
  waiting_.clear();
  running_.clear();
}

}  // namespace ng
