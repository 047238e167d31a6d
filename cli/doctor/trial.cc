#include "cli/doctor/trial.h"

#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <array>
#include <csignal>

#include "common/limits.h"
#include "common/text.h"
#include "io/file.h"
#include "sandbox/namespaces.h"

namespace ng {
namespace {

Fd scratch_file() { return Fd(must(memfd_create("doctor", MFD_CLOEXEC), "make a file in memory")); }

std::string text_of(const Fd& file) {
  std::array<char, 2048> buffer{};
  const ssize_t size = must(pread(file.get(), buffer.data(), buffer.size(), 0), "read a check's result");
  std::string_view text = trim({buffer.data(), static_cast<size_t>(size)});
  if (constexpr std::string_view kLabel = "namegate: "; text.starts_with(kLabel)) text.remove_prefix(kLabel.size());
  return std::string(text);
}

}  // namespace

Finding trial(const std::function<std::string()>& attempt) {
  const Fd result = scratch_file();
  const Fd warning = scratch_file();
  signal(SIGCHLD, SIG_DFL);
  const pid_t child = must(fork(), "start a check");
  if (child == 0) {
    alarm(bound::kWorkerWait.count());
    dup2(warning.get(), STDERR_FILENO);
    try {
      write_all(result.get(), attempt());
      _exit(0);
    } catch (const std::exception& error) {
      write_all(result.get(), error.what());
      _exit(1);
    }
  }
  int status = 0;
  must(waitpid(child, &status, 0), "wait for a check");
  using enum Finding::Status;
  if (WIFSIGNALED(status)) {
    return {kFailed, WTERMSIG(status) == SIGALRM
                         ? "the check did not finish; is the machine overloaded?"
                         : fmt::format("the check was killed: {}", strsignal(WTERMSIG(status)))};
  }
  const std::string said = text_of(warning);
  if (status != 0) return {kFailed, said.empty() ? text_of(result) : text_of(result) + ": " + said};
  return said.empty() ? Finding{kOk, text_of(result)} : Finding{kWarning, said};
}

void in_namespaces(const std::function<void()>& attempt) {
  auto [to_child, to_parent] = Channel::pair();
  const long child =
      syscall(SYS_clone, CLONE_NEWUSER | CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWPID | SIGCHLD, 0, 0, 0, 0);
  if (child < 0) throw namespace_error(errno);
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    to_child = {};
    try {
      ask_for_id_maps(to_parent);
      if (mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr) != 0) throw namespace_error(errno);
      attempt();
      to_parent.tell();
    } catch (const std::exception& error) {
      to_parent.fail(error.what());
    }
    _exit(0);
  }
  to_parent = {};
  write_id_maps(to_child);
  to_child.await();
  waitpid(static_cast<pid_t>(child), nullptr, 0);
}

}  // namespace ng
