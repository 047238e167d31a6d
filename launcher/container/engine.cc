#include "launcher/container/engine.h"

#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>

#include "common/error.h"
#include "common/text.h"
#include "io/c_strings.h"
#include "io/file.h"
#include "io/path.h"
#include "launcher/container/command_line.h"
#include "launcher/program.h"
#include "launcher/provision.h"

namespace ng {
namespace {

Fd file_in_memory(std::string_view bytes) {
  Fd file(must(memfd_create("engine", MFD_CLOEXEC), "make a file in memory"));
  must(write_all(file.get(), bytes) ? lseek(file.get(), 0, SEEK_SET) : -1, "fill a file in memory");
  return file;
}

}  // namespace

std::vector<std::string> words_in(std::string_view output) {
  return absl::StrSplit(std::string(output), absl::ByAnyChar(" \n"), absl::SkipEmpty());
}

Engine::Engine(Words words) : environment(own_variables()), words_(std::move(words)), path_(find_program(words_[0])) {
  signal(SIGCHLD, SIG_DFL);  // a caller may have left it ignored, and then no status could be had
  const bool is_named_podman = words_[0].ends_with("podman");
  if (!is_named_podman) check_engine_is_local(own_variable("DOCKER_HOST"), "DOCKER_HOST");
  if (path_.empty()) throw Error("{} is not installed, or not in PATH", printable(words_[0]));
  is_podman_ = is_named_podman || lower(attempt({"--version"}).value_or("")).starts_with("podman");
  if (is_podman_) {
    for (const char* name : {"CONTAINER_HOST", "CONTAINER_CONNECTION"}) {
      if (environment.contains(name)) throw Error("{} makes podman a client of another engine; unset it", name);
    }
    if (std::ranges::any_of(words_, [](const std::string& word) { return is_one_of("--context=* --host=*", word); }))
      throw Error("-c, --context, -H and --host make podman a client of another engine; drop them");
    return;
  }
  const std::string address(trim(call({"context", "inspect", "--format={{.Endpoints.docker.Host}}"})));
  check_engine_is_local(address, "Docker's context");
  socket_ = address.substr(std::min(address.size(), std::string_view("unix://").size()));
}

std::string Engine::store() const {
  if (!is_podman_) return "docker " + real_path(socket_);
  return "podman " + call({"info", "--format={{.Store.GraphDriverName}} {{.Store.GraphRoot}} {{.Store.RunRoot}}"});
}

pid_t Engine::spawn(const Words& arguments, const std::array<int, 3>& streams,
                    const std::function<void()>& in_child) const {
  Words words = words_;
  words.insert(words.end(), arguments.begin(), arguments.end());
  Words variables;
  for (const auto& [name, value] : environment) variables.push_back(fmt::format("{}={}", name, value));
  const pid_t child = must(fork(), "start " + path_);
  if (child > 0) return child;
  try {
    in_child();
    for (int fd = 0; fd < 3; ++fd) must(dup2(streams[fd], fd), "set up standard streams");
    close_range(3, ~0U, 0);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, nullptr);
    must(execve(path_.c_str(), c_strings(words).data(), c_strings(variables).data()), "run " + path_);
  } catch (const std::exception& error) {
    write_all(STDERR_FILENO, fmt::format("namegate: {}\n", error.what()));
  }
  _exit(125);
}

pid_t Engine::start(const Words& arguments, bool is_in_job) const {
  return spawn(arguments, {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}, [&] {
    if (!is_in_job) setsid();
  });
}

std::optional<std::string> Engine::run(const Words& arguments, Duration allowed, std::string_view input,
                                       int errors) const {
  const Fd output = file_in_memory("");  // podman's monitor outlives it, and could hold a pipe open
  const pid_t child = spawn(arguments, {file_in_memory(input).get(), output.get(), errors}, [this] {
    // From there, so that a launcher that is killed has left no call that the sweeper knows nothing of.
    if (sweeper) sweeper->tell({static_cast<int>(must(syscall(SYS_pidfd_open, getpid(), 0), "open a pidfd"))});
  });
  const Fd process(static_cast<int>(syscall(SYS_pidfd_open, child, 0)));
  pollfd ended{.fd = process.get(), .events = POLLIN};
  const bool is_late = poll(&ended, 1, static_cast<int>(std::chrono::ceil<milliseconds>(allowed).count())) == 0;
  if (is_late) kill(child, SIGKILL);
  int status = 0;
  must(waitpid(child, &status, 0), "wait for " + path_);
  if (is_late) throw Error("`{} {}` did not finish in {} s", words_[0], arguments[0], allowed / 1s);
  if (status != 0) return std::nullopt;
  return read_file(fmt::format("/proc/self/fd/{}", output.get()), bound::kEngineOutputBytes);
}

std::string Engine::call(const Words& arguments, Duration allowed, std::string_view input) const {
  if (auto output = run(arguments, allowed, input, STDERR_FILENO)) return *std::move(output);
  throw Error("`{} {}` failed, so nothing has run; see above", words_[0], arguments[0]);
}

std::optional<std::string> Engine::attempt(const Words& arguments) const try {
  return run(arguments, bound::kRemovalWait, {}, Fd(open("/dev/null", O_WRONLY | O_CLOEXEC)).get());
} catch (const Error&) {
  return std::nullopt;
}

}  // namespace ng
