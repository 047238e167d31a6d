// With the kernel's settings protected (kernel_settings.h), the kernel refuses a nested sandbox a /proc of its own,
// which would show them bare. bubblewrap needs one. So this mounts it for the caller, with the same protection.
//
// It is a service and no guard: a call that it passes on, or that never comes here, still meets the kernel's refusal.

#include <linux/capability.h>
#include <linux/nsfs.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <array>
#include <climits>
#include <cstring>

#include "sandbox/programs/kernel_settings.h"
#include "sandbox/programs/notified_calls.h"

namespace ng {
namespace {

bool may_mount_proc(pid_t thread, const Fd& users, const Fd& processes) {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3, .pid = thread};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> capabilities{};
  struct stat owners{};
  struct stat threads{};
  return fstat(Fd(ioctl(processes.get(), NS_GET_USERNS)).get(), &owners) == 0 && fstat(users.get(), &threads) == 0 &&
         owners.st_ino == threads.st_ino && syscall(SYS_capget, &header, capabilities.data()) == 0 &&
         (capabilities[0].effective & CAP_TO_MASK(CAP_SYS_ADMIN)) != 0;
}

}  // namespace

Outcome mount_proc_for(const seccomp_notif& call) {
  const auto thread = static_cast<pid_t>(call.pid);
  const Fd folder = proc_folder(thread);
  const auto of_thread = [&](const char* name) { return Fd(openat(folder.get(), name, O_RDONLY)); };
  const Fd memory = of_thread("mem");
  std::array<char, sizeof "proc" + 1> type{};
  std::array<char, PATH_MAX + 1> target{};
  const auto take = [&](auto& text, int argument) {
    return pread(memory.get(), text.data(), text.size() - 1, static_cast<off_t>(call.data.args[argument])) > 0;
  };
  if (!take(type, 2) || std::strcmp(type.data(), "proc") != 0 || !take(target, 1)) return {Outcome::kLeftToKernel};
  const Fd users = of_thread("ns/user");
  const Fd processes = of_thread("ns/pid");
  const Fd mounts = of_thread("ns/mnt");
  const Fd root = of_thread("root");
  const Fd directory = of_thread("cwd");
  // "/proc/self/fd/5", as bubblewrap writes it, would mean this process's own.
  const char* own = std::strstr(target.data(), "self/fd/");
  const Fd place(own ? openat(folder.get(), own + std::strlen("self/"), O_PATH) : -1);
  if (!may_mount_proc(thread, users, processes)) return {Outcome::kLeftToKernel};

  // In the caller's namespaces it could otherwise trace this process, which has no filter.
  if (prctl(PR_SET_DUMPABLE, 0) != 0 || unshare(CLONE_NEWNS) != 0 || setns(processes.get(), CLONE_NEWPID) != 0)
    return {errno};
  const pid_t child = fork();  // a /proc shows the PID namespace of whoever mounts it
  if (child == 0) {
    // The copy for another user namespace is what locks the protecting mounts in place.
    const bool is_made = mount("proc", "/proc", "proc", call.data.args[3], nullptr) == 0 &&
                         protect_kernel_settings("/proc") && setns(users.get(), CLONE_NEWUSER) == 0 &&
                         unshare(CLONE_NEWNS) == 0;
    const Fd made(is_made ? open_tree(AT_FDCWD, "/proc", OPEN_TREE_CLONE | AT_RECURSIVE) : -1);
    constexpr unsigned kFlags = MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH | MOVE_MOUNT_T_SYMLINKS;
    const bool is_mounted =
        made && setns(mounts.get(), CLONE_NEWNS) == 0 && fchdir(root.get()) == 0 && chroot(".") == 0 &&
        fchdir(directory.get()) == 0 &&
        move_mount(made.get(), "", own ? place.get() : AT_FDCWD, own ? "" : target.data(), kFlags) == 0;
    _exit(is_mounted ? 0 : errno);
  }
  int status = 0;
  if (child < 0 || waitpid(child, &status, 0) != child) return {errno};
  return {WIFEXITED(status) ? WEXITSTATUS(status) : EINTR};
}

}  // namespace ng
