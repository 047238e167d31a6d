#include "launcher/container/sweeper.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <filesystem>
#include <thread>

#include "common/error.h"
#include "common/socket.h"
#include "io/file.h"
#include "io/folder.h"
#include "io/path.h"
#include "launcher/detach.h"

namespace ng {
namespace {

constexpr std::string_view kRunFolder = "/namegate-container-";  // and the run's id
constexpr const char* kHeldMark = "held";  // a link to Engine::store(), which a folder has from when it is locked
constexpr char kHold = 'h';                // beside the anchor's socket. Any other message is a call's pidfd

// A call that is still under way may yet make a container.
void await_call(const Fd& process) {
  pollfd ended{.fd = process.get(), .events = POLLIN};
  const int patience = static_cast<int>(milliseconds(bound::kClientWait).count());
  if (process && poll(&ended, 1, patience) == 0) syscall(SYS_pidfd_send_signal, process.get(), SIGKILL, nullptr, 0);
}

// The engine may be removing them too, and then refuses to.
bool remove_labelled(const Engine& engine, const std::string& label) {
  for (const Time end = Clock::now() + bound::kRemovalWait; Clock::now() < end;) {
    const auto listed = engine.attempt({"ps", "--all", "--quiet", "--filter=label=" + label});
    if (!listed) return false;
    Engine::Words words = words_in(*listed);
    if (words.empty()) return true;
    words.insert(words.begin(), {"rm", "--force", "--volumes"});
    if (engine.is_podman()) words.insert(words.begin() + 1, "--time=0");
    if (!engine.attempt(words)) std::this_thread::sleep_for(bound::kRemovalRetry);
  }
  return false;
}

bool remove_containers(const Engine& engine, const std::string& id) {
  return remove_labelled(engine, Sweeper::label(id)) && remove_labelled(engine, Sweeper::anchor_label(id));
}

void remove_run_folder(const std::string& folder) {
  std::error_code ignored;
  std::filesystem::remove_all(folder, ignored);
}

// Another engine, or another store, would find no container and take that for done.
void remove_abandoned(const Engine& engine, const std::string& store) {
  const std::string start = Sweeper::parent_folder().append(kRunFolder);
  for (const std::string& path : matches(start, "run-*")) {
    const Fd folder(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
    struct stat status{};
    const bool is_abandoned = fstat(folder.get(), &status) == 0 && status.st_uid == geteuid() &&
                              link_at(folder.get(), kHeldMark) == store && flock(folder.get(), LOCK_EX | LOCK_NB) == 0;
    if (is_abandoned && remove_containers(engine, path.substr(start.size()))) remove_run_folder(path);
  }
}

void sweep(const Engine& engine, const std::string& id, const std::string& path, const Channel& launcher) {
  const std::string store = engine.store();
  must(mkdir(path.c_str(), 0700), fmt::format("make {} (TMPDIR says where)", path));
  const Fd folder(must(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC), "open " + path));
  flock(folder.get(), LOCK_EX);
  must(symlinkat(store.c_str(), folder.get(), kHeldMark), "write to " + path);
  launcher.tell();
  remove_abandoned(engine, store);

  Fd call;
  Fd anchor;
  std::vector<Fd> passed;
  for (char byte = 0; receive_with_fds(launcher.get(), &byte, 1, passed) > 0 && !passed.empty(); passed.clear())
    (byte == kHold ? anchor : call) = std::move(passed[0]);
  await_call(call);
  // An anchor that nothing holds ends by itself, so an engine that was down from the start leaves nothing to wait for.
  if (!call || remove_containers(engine, id) || !anchor) return remove_run_folder(path);
  say(fmt::format(
      "the engine has not confirmed that the containers labelled {} are gone. They have no network, and the "
      "next `namegate container` removes them",
      Sweeper::label(id)));
}

}  // namespace

std::string Sweeper::parent_folder() {
  const std::string named = real_path(own_variable("TMPDIR"));
  return named.empty() ? real_path("/tmp") : named;
}

Sweeper::Sweeper(Engine& engine, const std::string& id)
    : engine_(engine), folder_(parent_folder().append(kRunFolder) + id) {
  auto [to_sweeper, to_launcher] = Channel::pair();
  pid_ = must(fork(), "start the process that removes the container");
  if (pid_ == 0) {
    try {
      const Fd nothing(open("/dev/null", O_RDWR));
      for (const int fd : {STDIN_FILENO, STDOUT_FILENO}) dup2(nothing.get(), fd);
      detach("namegate-sweep", {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO, nothing.get(), to_launcher.get()});
      sweep(engine, id, folder_, to_launcher);
    } catch (const std::exception& error) {
      to_launcher.fail(error.what());
    }
    _exit(0);
  }
  to_launcher = {};
  channel_ = std::move(to_sweeper);
  channel_.await();
  engine.sweeper = &channel_;
}

void Sweeper::hold(int anchor) const { must(send_with_fds(channel_.get(), {&kHold, 1}, {anchor}), "pass a socket on"); }

Sweeper::~Sweeper() {
  engine_.sweeper = nullptr;
  channel_ = {};
  waitpid(pid_, nullptr, 0);
}

}  // namespace ng
