#pragma once

#include <sys/types.h>

#include <functional>
#include <string>
#include <vector>

#include "common/limits.h"
#include "launcher/trust.h"
#include "sandbox/channel.h"

namespace ng {

// The `docker` or `podman` program, with its own options. All of it throws Error.
class Engine {
 public:
  using Words = std::vector<std::string>;

  explicit Engine(Words words);  // refuses an engine on another machine

  bool is_podman() const { return is_podman_; }          // also under the name docker
  const std::string& socket() const { return socket_; }  // Docker's

  std::string store() const;  // the same for two engines only if they have the same containers

  // Runs it to its end, and returns its output. What it says on standard error, the user sees.
  std::string call(const Words& arguments, Duration allowed = bound::kEngineWait, std::string_view input = {}) const;
  // The same, in silence. None if it fails.
  std::optional<std::string> attempt(const Words& arguments) const;
  // Starts it on this process's standard streams, and in a session of its own unless it is part of the shell's job.
  pid_t start(const Words& arguments, bool is_in_job) const;

  Variables environment;
  const Channel* sweeper = nullptr;  // gets a pidfd of each call and attempt

 private:
  pid_t spawn(const Words& arguments, const std::array<int, 3>& streams, const std::function<void()>& in_child) const;
  std::optional<std::string> run(const Words& arguments, Duration allowed, std::string_view input, int errors) const;

  Words words_;
  std::string path_;
  bool is_podman_ = false;
  std::string socket_;
};

// The words of an engine's output.
std::vector<std::string> words_in(std::string_view output);

}  // namespace ng
