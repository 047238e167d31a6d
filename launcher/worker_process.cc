#include "launcher/worker_process.h"

#include <grp.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>

#include "common/error.h"
#include "common/text.h"
#include "gate/worker.h"
#include "sandbox/confine.h"

namespace ng {
namespace {

#ifdef __SANITIZE_ADDRESS__
constexpr bool kKeepsStandardError = true;
#else
constexpr bool kKeepsStandardError = false;
#endif

constexpr int kControl = 3;
constexpr const char* kWorkerName = "namegate-worker";

// Leaves the worker with its control socket and nothing else: no terminal, no files, no signals meant for the command.
[[noreturn]] void become_worker(int control, pid_t launcher) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  prctl(PR_SET_NAME, kWorkerName);
  if (getppid() != launcher || setsid() < 0 || dup2(control, kControl) < 0) _exit(1);
  closefrom(kControl + 1);
  // The standard numbers stay taken, so that what a library prints cannot land in a socket.
  const int nowhere = epoll_create1(0);
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fd != STDERR_FILENO || !kKeepsStandardError) dup2(nowhere, fd);
  }
  if (nowhere > kControl) close(nowhere);
  run_worker(Fd(kControl), confine_worker);
}

}  // namespace

Fd WorkerProcess::make_control() {
  std::array<int, 2> ends{};
  must(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "make a socket pair");
  control_.reset(ends[0]);
  const timeval patience{.tv_sec = bound::kWorkerWait.count()};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    setsockopt(ends[0], SOL_SOCKET, option, &patience, sizeof patience);
  }
  return Fd(ends[1]);
}

WorkerProcess::WorkerProcess() {
  const Fd theirs = make_control();
  const pid_t launcher = getpid();
  pid_ = must(fork(), "start the worker");
  if (pid_ == 0) become_worker(theirs.get(), launcher);
}

WorkerProcess::WorkerProcess(const Account& account) {
  const Fd theirs = make_control();
  const std::array words{std::to_string(account.user), std::to_string(account.group), std::to_string(getpid())};
  char* const nothing = nullptr;
  pid_ = must(fork(), "start a worker");
  if (pid_ != 0) return;
  if (dup2(theirs.get(), STDIN_FILENO) < 0) _exit(1);
  execle("/proc/self/exe", kWorkerName, words[0].c_str(), words[1].c_str(), words[2].c_str(), nullptr,
         kKeepsStandardError ? environ : &nothing);
  _exit(1);
}

// Root is given up only here: exec would have made the process traceable by its new user.
void run_if_worker(int argc, char** argv) {
  if (argc != 4 || std::string_view(argv[0]) != kWorkerName) return;
  const auto number = [&](int index) { return static_cast<uint32_t>(parse_number(argv[index]).value_or(0)); };
  const uid_t user = number(1);
  const gid_t group = number(2);
  if (user == 0 || setgroups(0, nullptr) != 0 || setresgid(group, group, group) != 0 ||
      setresuid(user, user, user) != 0) {
    _exit(1);
  }
  become_worker(STDIN_FILENO, static_cast<pid_t>(number(3)));
}

WorkerProcess::~WorkerProcess() {
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

void WorkerProcess::send(Order order) {
  ++unanswered_;
  try {
    send_message(control_.get(), order);
  } catch (const Error&) {
    await();  // a worker that gave up has said why
    throw;
  }
}

Receipt WorkerProcess::await() {
  Receipt receipt;
  std::string error;
  for (; unanswered_ > 0; --unanswered_) {
    std::optional<Receipt> next = receive_receipt(control_.get());
    if (!next) {
      kill(pid_, SIGKILL);
      throw Error("{}", error.empty() ? "the worker has died or stopped answering" : error);
    }
    receipt = *std::move(next);
    if (error.empty()) error = printable(receipt.error, 1024);
  }
  if (!error.empty()) throw Error("{}", error);
  return receipt;
}

Receipt WorkerProcess::call(Order order) {
  send(std::move(order));
  return await();
}

}  // namespace ng
