#include "launcher/isolation/keeper.h"

#include <poll.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>
#include <list>
#include <thread>

#include "common/error.h"
#include "launcher/detach.h"
#include "launcher/isolation/git_mirror.h"

namespace ng {
namespace {

bool pass_all(std::list<GitMirror>& mirrors, GitMirror::Pass pass) {
  bool is_finished = true;
  for (GitMirror& mirror : mirrors) is_finished &= mirror.pass(pass);
  return is_finished;
}

// Until the sandbox is gone. It takes half of a core at most.
void follow(std::list<GitMirror>& mirrors, const Fd& end) {
  sigset_t changes;
  sigemptyset(&changes);
  sigaddset(&changes, SIGIO);
  const Fd signals(signalfd(-1, &changes, SFD_NONBLOCK));
  const auto wait = [&](nfds_t count, Duration most) {
    std::array<pollfd, 2> watched{{{end.get(), POLLIN}, {signals.get(), POLLIN}}};
    poll(watched.data(), count, static_cast<int>(std::chrono::ceil<milliseconds>(most).count()));
    return watched[0].revents == 0;
  };
  for (Duration took{}; wait(2, bound::kMirrorRound + (100 * took)) && wait(1, took);) {
    const Time start = Clock::now();
    signalfd_siginfo taken{};
    std::ignore = read(signals.get(), &taken, sizeof taken);
    pass_all(mirrors, GitMirror::Pass::kRunning);
    took = Clock::now() - start;
  }
}

void keep(const Project& project, std::map<std::string, Fd>& inside, const Fd& end, const Channel& launcher,
          Findings& findings) {
  std::list<GitMirror> mirrors;
  for (const Repository& repository : project.repositories)
    mirrors.emplace_back(repository, std::move(inside.at(repository.path)), findings);
  pass_all(mirrors, GitMirror::Pass::kRunning);
  launcher.tell();
  try {
    follow(mirrors, end);
    pass_all(mirrors, GitMirror::Pass::kRunning);
  } catch (const std::exception& error) {  // the project is checked all the same
    findings.failures.add(error.what());
    mirrors.clear();
  }
  for (pollfd ended{end.get(), POLLIN}; poll(&ended, 1, -1) < 1;) continue;
  project.check(findings);
  const Time deadline = Clock::now() + bound::kGitLockWait;
  while (!pass_all(mirrors, GitMirror::Pass::kChecked) && Clock::now() < deadline)
    std::this_thread::sleep_for(bound::kCopySettle);
  for (GitMirror& mirror : mirrors) mirror.finish();
}

}  // namespace

Keeper::Keeper(const Project& project, std::map<std::string, Fd> mirrors, Fd end, const std::string& directory,
               bool quiet) {
  auto [to_keeper, to_launcher] = Channel::pair();
  pid_ = must(fork(), "start the process that guards git's files");
  if (pid_ > 0) {
    channel_ = std::move(to_keeper);
    return;
  }
  try {
    std::set<int> kept{STDERR_FILENO, end.get(), to_launcher.get()};
    for (const auto& [path, mirror] : mirrors) kept.insert(mirror.get());
    detach("namegate-keeper", kept);
    Findings findings(directory);
    keep(project, mirrors, end, to_launcher, findings);
    tell(findings, quiet);
    if (!findings.failures.line("").empty())
      throw Error("not all that the command left for git is safe or saved; see above");
    to_launcher.tell();
  } catch (const std::exception& error) {
    to_launcher.fail(error.what());
  }
  _exit(0);
}

bool Keeper::await() const {
  if (char next = 0; recv(channel_.get(), &next, 1, MSG_PEEK) == 0) return false;
  channel_.await();
  return true;
}

Keeper::~Keeper() { waitpid(pid_, nullptr, 0); }

}  // namespace ng
