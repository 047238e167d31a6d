#include "launcher/program.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "common/error.h"
#include "common/limits.h"
#include "common/text.h"
#include "io/c_strings.h"
#include "io/file.h"
#include "io/path.h"
#include "launcher/sha256.h"

namespace ng {
namespace {

constexpr const char* kDefaultPath = "/usr/bin:/bin";
constexpr int kFirstCopy = STDERR_FILENO + 1;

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

const char* search_path() { return getenv("PATH") ? getenv("PATH") : kDefaultPath; }

// As a shell would find it, with its symbolic links. Empty if there is none.
std::string look_up(const std::string& name) {
  const auto runnable = [](const std::string& path) {
    return is_regular_file(path) && access(path.c_str(), X_OK) == 0;
  };
  if (name.find('/') != std::string::npos) return runnable(name) ? name : "";
  for (const std::string_view directory : split(search_path(), ':')) {
    std::string path = fmt::format("{}/{}", directory, name);
    if (!directory.empty() && runnable(path)) return path;
  }
  return "";
}

// Root's alone at every step, and not in a place such as /srv that root may well lend to a container.
bool is_installed(const std::string& path) {
  return std::ranges::all_of(steps_to(path), [](const std::string& step) {
    constexpr std::array kSystemFolders{"/usr", "/bin", "/sbin", "/etc", "/opt", "/nix"};
    struct stat status{};
    return std::ranges::any_of(kSystemFolders, [&](const char* folder) { return is_within(step, folder); }) &&
           lstat(step.c_str(), &status) == 0 && status.st_uid == 0 &&
           (S_ISLNK(status.st_mode) || (status.st_mode & (S_IWGRP | S_IWOTH)) == 0);
  });
}

bool is_out_of_reach(const std::string& path, Program::Guard guard) {
  if (guard == Program::Guard::kNone) return is_installed(path);
  struct stat status{};
  // A bind mount protects one name of a file, and not its hard links.
  return (stat(path.c_str(), &status) == 0 && status.st_nlink == 1) || (geteuid() != 0 && is_installed(path));
}

Fd sealed_copy(const std::string& path) {
  constexpr unsigned kFlags = MFD_CLOEXEC | MFD_ALLOW_SEALING;
  constexpr unsigned kExecutable = 0x10;  // MFD_EXEC, from Linux 6.3
  const std::string action = fmt::format("copy {} into memory (install it under /usr/local to run it in place)", path);
  const Fd file(must(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK), action));
  Fd copy(memfd_create("program", kFlags | kExecutable));
  if (!copy) copy.reset(must(memfd_create("program", kFlags), action));
  size_t size = 0;
  while (const ssize_t count =
             must(sendfile(copy.get(), file.get(), nullptr, bound::kProgramBytes + 1 - size), action)) {
    size += count;
    if (size > bound::kProgramBytes)
      throw Error("cannot {}: it is larger than {}", action, size_text(bound::kProgramBytes));
  }
  must(fcntl(copy.get(), F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL), action);
  // Above the numbers that the copies are moved to, so that no move overwrites another's source.
  return Fd(must(fcntl(copy.get(), F_DUPFD_CLOEXEC, kFirstCopy + bound::kProgramFiles), action));
}

std::string path_of(const Fd& file) { return fmt::format("/proc/self/fd/{}", file.get()); }

std::string sha256_of(const Fd& file) { return sha256_hex(read_file(path_of(file), bound::kProgramBytes)); }

// The interpreter and its arguments, from a `#!` line; none if there is no such line. `env NAME` becomes NAME, which
// env would look for anew each time, in folders that the sandbox may write to.
std::vector<std::string> interpreter_of(const std::string& path) {
  std::array<char, 256> head{};  // as much as the kernel reads
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY));
  if (read(file.get(), head.data(), head.size() - 1) < 2 || head[0] != '#' || head[1] != '!') return {};
  const std::string_view text(head.data() + 2);
  const std::string_view line = trim(text.substr(0, text.find('\n')));
  const std::string name(line.substr(0, line.find_first_of(" \t")));
  const std::string argument(trim(line.substr(name.size())));

  std::vector<std::string> words{argument};
  if (argument.starts_with("-S ") && argument.find_first_of("\t\"'\\$#") == std::string::npos) {
    const std::vector<std::string_view> parts = split(argument, ' ');
    words.assign(parts.begin() + 1, parts.end());
  }
  std::erase(words, "");
  const bool names_program = !words.empty() && !words[0].starts_with('-') && words[0].find('=') == std::string::npos;
  if (name.ends_with("/env")) {
    if (names_program) return words;
    throw Error("cannot tell which interpreter \"#!{}\" runs; put its name first, and use no quotes", printable(line));
  }
  words = {name.find('/') == std::string::npos ? "./" + name : name};
  if (!argument.empty()) words.push_back(argument);
  return words;
}

bool is_shell(std::string_view path) {
  return path.ends_with("/sh") || path.ends_with("/dash") || path.ends_with("/bash");
}

// A file that the sandbox leaves in the working directory or at home must not be found before the one that was meant.
std::vector<std::string> guarded_environment() {
  std::vector<std::string> folders;
  for (const std::string_view folder : split(search_path(), ':')) {
    if (folder.starts_with('/')) folders.emplace_back(folder);
  }
  // In a user namespace the system's folders may not show as root's, but they still cannot be written to.
  std::ranges::stable_partition(folders, [](const std::string& folder) {
    return access(folder.c_str(), W_OK) != 0 && (errno == EACCES || errno == EROFS);
  });
  std::ranges::stable_partition(folders, is_installed);
  std::vector<std::string> variables{fmt::format("PATH={}", fmt::join(folders, ":"))};
  if (folders.empty()) variables[0] += kDefaultPath;  // an empty PATH means the working directory
  for (const char* name : {"PYTHONSAFEPATH", "PYTHONNOUSERSITE"}) {
    if (!getenv(name)) variables.push_back(fmt::format("{}=1", name));
  }
  for (char** entry = environ; *entry; ++entry) {
    if (!std::string_view(*entry).starts_with("PATH=")) variables.emplace_back(*entry);
  }
  return variables;
}

}  // namespace

std::string find_program(const std::string& name) { return real_path(look_up(name)); }

Program::Program(const std::string& name, Guard guard) : environment_(guarded_environment()) {
  const std::string found = look_up(name);
  path_ = real_path(found);
  if (path_.empty()) {
    throw Error("\"{}\" is not a program that can be run; give the path of one, without arguments", printable(name));
  }
  executable_ = add_file(found, guard);
  if (copies_.empty()) {
    executable_ = path_;
    identity_ = identity_of(path_);
  }
  arguments_ = {path_};
  const auto next = [&] {
    const bool copied = executable_.starts_with("/dev/fd/");
    return interpreter_of(copied ? path_of(copies_.back()) : executable_);
  };
  for (std::vector<std::string> words = next(); !words.empty(); words = next()) {
    const std::string interpreter = look_up(words[0]);
    if (interpreter.empty() || files_.size() == bound::kProgramFiles) {
      throw Error("the interpreter \"{}\" of {} cannot be run; correct the #! line", printable(words[0]), path_);
    }
    words[0] = interpreter;
    const bool copied = executable_ != arguments_[0];
    if (copied && is_shell(interpreter)) {
      std::erase_if(words, [](const std::string& word) { return word == "-" || word == "--"; });
      words.insert(words.end(), {"-c", ". " + executable_});  // so that $0 is the script's path, and not its copy's
    } else {
      if (copied && interpreter.ends_with("/node"))
        words.emplace_back("--preserve-symlinks-main");  // a copy has no path
      arguments_[0] = executable_;
    }
    arguments_.insert(arguments_.begin(), words.begin(), words.end());
    executable_ = add_file(interpreter, guard);
  }
}

// Returns the path by which a new process reaches it.
std::string Program::add_file(const std::string& found, Guard guard) {
  files_.push_back(found);
  if (is_out_of_reach(found, guard)) return found;
  digest_ += ":" + sha256_of(copies_.emplace_back(sealed_copy(found)));
  return fmt::format("/dev/fd/{}", kFirstCopy + copies_.size() - 1);
}

void Program::check_digest(const std::string& earlier) const {
  if (earlier.empty() || earlier == digest_) return;
  throw Error("{} has changed since the sandbox was attached, so it is not run; detach and attach again", path_);
}

// Against a change from outside, or from another sandbox. A copy needs no check.
void Program::check_unchanged() const {
  if (identity_.empty() || identity_of(path_) == identity_) return;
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
  int next = kFirstCopy;
  for (const Fd& copy : program.copies_) posix_spawn_file_actions_adddup2(&actions, copy.get(), next++);
  posix_spawn_file_actions_addclosefrom_np(&actions, next);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

  std::vector<std::string> arguments = program.arguments_;
  arguments.emplace_back(verb);
  if (const int error = posix_spawn(&pid_, program.executable_.c_str(), &actions, &attributes,
                                    c_strings(arguments).data(), c_strings(program.environment_).data())) {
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
