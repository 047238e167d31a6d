#include "launcher/program_finder.h"

#include <sys/socket.h>

#include <cstring>
#include <mutex>

#include "common/limits.h"
#include "launcher/log_writer.h"
#include "launcher/socket_owner.h"

namespace ng {

struct ProgramFinder::Networks {
  std::mutex mutex;
  std::map<std::string, uint64_t> by_sandbox;

  uint64_t of(const std::string& sandbox) {
    const std::scoped_lock lock(mutex);
    const auto found = by_sandbox.find(sandbox);
    return found == by_sandbox.end() ? 0 : found->second;
  }
};

ProgramFinder::ProgramFinder() : networks_(std::make_shared<Networks>()) {}

Fd ProgramFinder::connect() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) return {};
  socket_.reset(ends[0]);
  const std::scoped_lock lock(networks_->mutex);
  networks_->by_sandbox.clear();
  return Fd(ends[1]);
}

void ProgramFinder::add(const std::string& sandbox, uint64_t network) {
  // Without a thread the socket closes, and the worker's blocks go unnamed.
  if (socket_) {
    start_thread(std::packaged_task<void()>(
        [socket = std::move(socket_), networks = networks_]() mutable { serve(Fd(std::move(socket)), *networks); }));
  }
  const std::scoped_lock lock(networks_->mutex);
  networks_->by_sandbox[sandbox] = network;
}

void ProgramFinder::remove(const std::string& sandbox) {
  const std::scoped_lock lock(networks_->mutex);
  networks_->by_sandbox.erase(sandbox);
}

// Until the worker has gone.
void ProgramFinder::serve(const Fd& socket, Networks& networks) {
  Time rested = Clock::now();  // when the looking so far will have been made up for
  ProgramQuestion question;
  std::array<char, sizeof question + 256> message;
  for (ssize_t size = 0; (size = recv(socket.get(), message.data(), message.size(), 0)) > ssize_t{sizeof question};) {
    std::memcpy(&question, message.data(), sizeof question);
    std::string answer(reinterpret_cast<const char*>(&question.number), sizeof question.number);
    const uint64_t network = networks.of({message.data() + sizeof question, message.data() + size});
    const Time start = Clock::now();
    if (network != 0 && rested < start + bound::kProgramSearchDebt) {
      answer += socket_owner(network, question, std::min(question.asked, start) + bound::kProgramWait);
      rested = std::max(rested, start) + ((Clock::now() - start) * bound::kProgramSearchShare);
    }
    send(socket.get(), answer.data(), answer.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  }
}

}  // namespace ng
