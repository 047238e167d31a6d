#include "daemon/call_queue.h"

namespace ng::api {

CallQueue::CallQueue(Loop& loop, std::function<void(const Call&)> on_turn)
    : on_turn_(std::move(on_turn)), resumer_(loop, [this] { resume(); }) {}

void CallQueue::add(Call call) {
  const auto line = lines_.find(call.id);
  line == lines_.end() ? pass_on(std::move(call)) : line->second.waiting.push_back(std::move(call));
}

void CallQueue::pass_on(Call call) {
  hold(call.id);
  call.answer = [this, id = call.id, answer = std::move(call.answer)](int status, const std::string& body) {
    answer(status, body);
    release(id);
  };
  call.attempt([&] { on_turn_(call); });
}

void CallQueue::hold(const std::string& id) { ++lines_[id].holds; }

// The next call may remove the sandbox, so it must not start inside one of that sandbox's own functions.
void CallQueue::release(const std::string& id) {
  released_.push_back(id);
  resumer_.at_end_of_turn();
}

void CallQueue::resume() {
  for (const std::string& id : std::exchange(released_, {})) {
    Line& line = lines_.at(id);
    if (--line.holds > 0) continue;
    if (line.waiting.empty()) {
      lines_.erase(id);
      continue;
    }
    Call next = std::move(line.waiting.front());
    line.waiting.pop_front();
    pass_on(std::move(next));
  }
}

}  // namespace ng::api
