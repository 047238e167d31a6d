#include "gate/line_queue.h"

#include "common/limits.h"

namespace ng {

LineQueue::LineQueue(Loop& loop, Fd pipe)
    : pipe_(std::move(pipe)),
      watch_(loop, pipe_.get(), EPOLLOUT | EPOLLET, [this](uint32_t) { flush(); }),
      flusher_(loop, [this] { flush(); }) {}

bool LineQueue::has_room(Share& share) const {
  for (; !share.lines_.empty() && share.lines_.front().end <= added_ - unsent_.size(); share.lines_.pop_front()) {
    share.bytes_ -= share.lines_.front().bytes;
  }
  return share.bytes_ + unsent_.size() < bound::kUnsentLogBytes;
}

void LineQueue::add(Share& share, std::string_view line) {
  if (!has_room(share)) return;
  if (unsent_.empty()) flusher_.at_end_of_turn();
  unsent_ += line;
  added_ += line.size();
  share.lines_.push_back({added_, line.size()});
  share.bytes_ += line.size();
}

bool LineQueue::flush() {
  while (!unsent_.empty()) {
    const ssize_t written = write(pipe_.get(), unsent_.data(), unsent_.size());
    if (written < 0 && errno == EAGAIN) return false;
    unsent_.erase(0, written < 0 ? unsent_.size() : written);
  }
  return true;
}

}  // namespace ng
