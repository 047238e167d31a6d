#include "sandbox/confine.h"

#include <grp.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/landlock.h>
#include <linux/seccomp.h>
#include <pwd.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <array>
#include <vector>

#include "common/error.h"
#include "common/fd.h"
#include "common/text.h"
#include "sandbox/embedded.h"

namespace ng {
namespace {

#ifdef __x86_64__
constexpr bool kHasSocketcall = true;
#else
constexpr bool kHasSocketcall = false;
#endif

void forbid_new_privileges() { must(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "forbid new privileges"); }

long try_filter(std::string_view bytes, unsigned flags) {
  std::vector<sock_filter> code(bytes.size() / sizeof(sock_filter));
  bytes.copy(reinterpret_cast<char*>(code.data()), bytes.size());
  const sock_fprog program{.len = static_cast<unsigned short>(code.size()), .filter = code.data()};
  return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program);
}

void install_filter(std::string_view bytes, unsigned flags) {
  must(try_filter(bytes, flags), "install a seccomp filter (the kernel needs CONFIG_SECCOMP_FILTER)");
}

// What the owner of a user namespace may do there does not depend on these, so the worker still commands its gates.
void drop_capabilities() {
  // Ends after the last one, or at once for an ordinary user, who could regain none anyway.
  for (int capability = 0; prctl(PR_CAPBSET_DROP, capability, 0, 0, 0) == 0;) ++capability;
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> none{};
  must(syscall(SYS_capset, &header, none.data()), "drop capabilities");
}

// A ruleset with no rules: everything that this kernel's Landlock can refuse about files, signals and abstract sockets.
void enter_landlock() {
  const long version = syscall(SYS_landlock_create_ruleset, nullptr, 0, LANDLOCK_CREATE_RULESET_VERSION);
  if (version < 1) return;
  constexpr std::array kFileRights{13, 14, 15, 15, 16};  // how many, by version
  const struct {  // landlock_ruleset_attr as of version 6, which is newer than the headers
    uint64_t files, network, scopes;
  } refused{(uint64_t{1} << kFileRights.at(std::min<size_t>(version, kFileRights.size()) - 1)) - 1, 0,
            version >= 6 ? 3U : 0U};
  const Fd ruleset(
      static_cast<int>(must(syscall(SYS_landlock_create_ruleset, &refused, sizeof refused, 0), "set up Landlock")));
  must(syscall(SYS_landlock_restrict_self, ruleset.get(), 0), "enter Landlock");
}

}  // namespace

void confine_worker() {
  drop_capabilities();
  must(prctl(PR_SET_DUMPABLE, 0), "forbid core dumps");
  forbid_new_privileges();
  enter_landlock();
  install_filter(embedded::kWorkerFilter, 0);
}

Fd confine_command(bool is_isolated, bool needs_proc_mounts) {
  forbid_new_privileges();
  // Without the flag, Linux 5.15 slows every filtered process down with Spectre mitigations.
  constexpr unsigned kFlags = SECCOMP_FILTER_FLAG_SPEC_ALLOW;
  constexpr unsigned kListener = SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
  if (is_isolated) install_filter(embedded::kIsolationFilter, kFlags);
  if (kHasSocketcall || needs_proc_mounts) {
    const std::string filter =
        std::string(needs_proc_mounts ? embedded::kMountPrelude : "").append(embedded::kCommandFilter);
    if (Fd listener{static_cast<int>(try_filter(filter, kFlags | kListener))}) return listener;
  }
  install_filter(embedded::kCommandFilter, kFlags);
  return {};
}

void become_user(const std::string& name) {
  const passwd* found = getpwnam(name.c_str());
  const auto number = parse_number(name);
  if (!found && number && *number < UINT32_MAX) found = getpwuid(static_cast<uid_t>(*number));
  if (!found) throw Error("there is no user \"{}\"; name one in /etc/passwd", printable(name));
  const uid_t uid = found->pw_uid;
  const gid_t gid = found->pw_gid;
  const std::string login = found->pw_name;
  const std::string home = found->pw_dir;
  if (geteuid() == 0) {
    const std::string action = "become the user " + login;
    must(initgroups(login.c_str(), gid), action);
    must(setresgid(gid, gid, gid), action);
    must(setresuid(uid, uid, uid), action);
  } else if (geteuid() != uid) {
    throw Error("only root can become the user {}; start namegate with sudo, or drop --user", login);
  }
  setenv("HOME", home.c_str(), 1);
  setenv("USER", login.c_str(), 1);
  setenv("LOGNAME", login.c_str(), 1);
}

}  // namespace ng
