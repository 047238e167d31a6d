#include "gate/program_asker.h"

#include <sys/socket.h>

#include <cstring>

#include "common/limits.h"
#include "common/text.h"

namespace ng {

ProgramAsker::ProgramAsker(Loop& loop, Fd socket)
    : socket_(std::move(socket)), watch_(loop, socket_.get(), EPOLLIN | EPOLLET, [this](uint32_t) { receive(); }) {}

uint64_t ProgramAsker::ask(ProgramQuestion question, std::string_view sandbox, Answered answered) {
  if (paused_ || waiting_.size() >= bound::kProgramQuestions) return 0;
  question.number = ++last_number_;
  const std::string message = std::string(reinterpret_cast<const char*>(&question), sizeof question).append(sandbox);
  if (send(socket_.get(), message.data(), message.size(), MSG_DONTWAIT | MSG_NOSIGNAL) < 0) return 0;
  waiting_[question.number] = std::move(answered);
  return question.number;
}

void ProgramAsker::receive() {
  uint64_t number = 0;
  std::array<char, sizeof number + bound::kProgramNameBytes> message;
  for (ssize_t size = 0; (size = recv(socket_.get(), message.data(), message.size(), MSG_DONTWAIT)) >= 8;) {
    paused_ = false;
    std::memcpy(&number, message.data(), sizeof number);
    const auto waiter = waiting_.extract(number);
    if (waiter) waiter.mapped()(number, printable(std::string_view(message.data(), size).substr(sizeof number)));
  }
}

}  // namespace ng
