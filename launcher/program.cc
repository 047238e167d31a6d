#include "launcher/program.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <array>
#include <csignal>

#include "common/error.h"
#include "common/limits.h"
#include "common/text.h"
#include "io/file.h"

namespace ng {
namespace {

std::string identity_of(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return "";
  return fmt::format("{} {} {} {}", status.st_dev, status.st_ino, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
}

// Large enough for all that a program may print, so neither end ever waits for the other.
std::array<Fd, 2> make_roomy_pipe() {
  std::array<int, 2> ends{};
  must(pipe2(ends.data(), O_CLOEXEC), "make a pipe");
  std::array<Fd, 2> pipe{Fd(ends[0]), Fd(ends[1])};
  must(fcntl(ends[0], F_SETPIPE_SZ, 2 * bound::kMintOutputBytes), "size a pipe");
  return pipe;
}

}  // namespace

std::string find_program(const std::string& name) {
  const auto runnable = [](const std::string& path) {
    struct stat status{};
    return stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) && access(path.c_str(), X_OK) == 0;
  };
  if (name.find('/') != std::string::npos) return runnable(name) ? real_path(name) : "";
  const char* search = getenv("PATH");
  for (const std::string_view directory : split(search ? search : "/usr/bin:/bin", ':')) {
    const std::string path = fmt::format("{}/{}", directory, name);
    if (!directory.empty() && runnable(path)) return real_path(path);
  }
  return "";
}

Program::Program(const std::string& name) : path_(find_program(name)), identity_(identity_of(path_)) {
  if (path_.empty()) {
    throw Error("\"{}\" is not a program that can be run; give the path of one, without arguments", printable(name));
  }
}

void Program::check_unchanged() const {
  if (identity_of(path_) == identity_) return;
  throw Error("{} has changed since the sandbox started, so it is not run; keep it where the sandbox cannot write",
              path_);
}

Invocation::Invocation(const Program& program, const char* verb, std::string_view input, Duration allowed)
    : command_(fmt::format("`{} {}`", program.path(), verb)), allowed_(allowed), deadline_(Clock::now() + allowed) {
  program.check_unchanged();
  auto [its_input, our_input] = make_roomy_pipe();
  auto [our_output, its_output] = make_roomy_pipe();
  write_all(our_input.get(), input);
  output_ = std::move(our_output);
  fcntl(output_.get(), F_SETFL, O_NONBLOCK);

  posix_spawn_file_actions_t actions;
  posix_spawnattr_t attributes;
  posix_spawn_file_actions_init(&actions);
  posix_spawnattr_init(&attributes);
  const Owned<posix_spawn_file_actions_t, posix_spawn_file_actions_destroy> own_actions(&actions);
  const Owned<posix_spawnattr_t, posix_spawnattr_destroy> own_attributes(&attributes);
  posix_spawn_file_actions_adddup2(&actions, its_input.get(), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, its_output.get(), STDOUT_FILENO);
  posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

  const std::array<char*, 3> arguments{const_cast<char*>(program.path().c_str()), const_cast<char*>(verb), nullptr};
  if (const int error = posix_spawn(&pid_, arguments[0], &actions, &attributes, arguments.data(), environ)) {
    throw Error("cannot run {}: {}", command_, std::strerror(error));
  }
  process_.reset(static_cast<int>(syscall(SYS_pidfd_open, pid_, 0)));
}

Invocation::~Invocation() {
  if (pid_ == 0) return;
  kill(-pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

std::string Invocation::finish(int interrupt) {
  std::array<pollfd, 2> ready{{{.fd = fd(), .events = POLLIN}, {.fd = interrupt, .events = POLLIN}}};
  const auto left = [&] { return std::chrono::ceil<milliseconds>(std::max<Duration>(deadline_ - Clock::now(), 0s)); };
  while (poll(ready.data(), ready.size(), static_cast<int>(left().count())) < 0 && errno == EINTR) {
  }
  int status = 0;
  const bool exited = must(waitpid(pid_, &status, WNOHANG), "wait for " + command_) != 0;
  if (exited) pid_ = 0;

  std::string output(bound::kMintOutputBytes + 1, '\0');
  output.resize(std::max<ssize_t>(0, read(output_.get(), output.data(), output.size())));
  if (output.size() > bound::kMintOutputBytes) {
    throw Error("{} printed more than {}", command_, size_text(bound::kMintOutputBytes));
  }
  if (!exited && ready[1].revents) throw Error("{} was interrupted", command_);
  if (!exited) throw Error("{} did not finish in {} s", command_, allowed_ / 1s);
  if (WIFSIGNALED(status)) throw Error("{} was ended by signal {}", command_, WTERMSIG(status));
  if (status != 0) throw Error("{} failed with status {}", command_, WEXITSTATUS(status));
  return output;
}

}  // namespace ng
