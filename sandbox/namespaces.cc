#include "sandbox/namespaces.h"

#include <fcntl.h>
#include <sys/prctl.h>

#include "common/text.h"
#include "io/file.h"

namespace ng {
namespace {

constexpr size_t kProcFileBytes = 64 << 10;

std::string proc_text(const char* path) {
  return access(path, R_OK) == 0 ? std::string(trim(read_file(path, kProcFileBytes))) : "";
}

bool write_at(const Fd& folder, const char* name, std::string_view text) {
  const Fd file(openat(folder.get(), name, O_WRONLY | O_CLOEXEC));
  return file && write_all(file.get(), text);
}

}  // namespace

Error namespace_error(int error) {
  const auto because = [&](std::string_view advice) {
    return Error("cannot create the sandbox's namespaces ({}): {}", std::strerror(error), advice);
  };
  if (error == ENOSPC || error == EUSERS) {
    for (const std::string kind : {"user", "net", "mnt", "pid"}) {
      if (proc_text(fmt::format("/proc/sys/user/max_{}_namespaces", kind).c_str()) == "0") {
        return because(fmt::format("they are turned off; run `sudo sysctl user.max_{}_namespaces=16384`", kind));
      }
    }
    return because("a limit is reached; see `sysctl user`, and raise user.max_user_namespaces or the one that is low");
  }
  if (error == EINVAL || error == ENOSYS) {
    return because("namegate needs Linux 6.1 or newer with CONFIG_USER_NS, CONFIG_NET_NS and CONFIG_PID_NS");
  }
  if (error != EPERM && error != EACCES) return because("the machine is short of memory or processes");
  if (geteuid() != 0 && proc_text("/proc/sys/kernel/unprivileged_userns_clone") == "0") {
    return because("they are for root only; run `sudo sysctl kernel.unprivileged_userns_clone=1`");
  }
  if (geteuid() != 0 && proc_text("/proc/sys/kernel/apparmor_restrict_unprivileged_userns") == "1") {
    return because(
        "AppArmor restricts them; install namegate's package, load the profile that its install page gives, or run "
        "`sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`");
  }
  if (proc_text("/proc/self/status").find("Seccomp:\t2") != std::string::npos) {
    return because(
        "a seccomp filter forbids them, as in a container; start that with `--security-opt seccomp=unconfined "
        "--security-opt apparmor=unconfined --security-opt systempaths=unconfined`, or run namegate outside it");
  }
  return because("a chroot or a security module forbids them; run namegate outside it");
}

Fd own_network() {
  return Fd(must(open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC), "open a network namespace"));
}

std::string identity_map(std::string_view own_map) {
  std::string map;
  for (const std::string_view line : split(trim(own_map), '\n')) {
    std::vector<std::string_view> fields = split(line, ' ');
    std::erase(fields, "");
    if (fields.size() == 3) map += fmt::format("{0} {0} {1}\n", fields[0], fields[2]);
  }
  return map;
}

void ask_for_id_maps(const Channel& parent) {
  // The files of a process that is not dumpable belong to root. Nothing foreign runs in the sandbox yet.
  prctl(PR_SET_DUMPABLE, 1);
  const Fd self(must(open("/proc/self", O_PATH | O_CLOEXEC), "open /proc/self (is /proc mounted?)"));
  parent.tell({self.get()});
  parent.await();
  prctl(PR_SET_DUMPABLE, 0);
}

void write_id_maps(const Channel& child) {
  const Fd process = std::move(child.await().at(0));
  const auto map_all = [&](const char* name) {
    return geteuid() == 0 &&
           write_at(process, name, identity_map(read_file(std::string("/proc/self/") + name, kProcFileBytes)));
  };
  const auto map_own = [&](const char* name, unsigned id) {
    return write_at(process, name, fmt::format("{0} {0} 1\n", id));
  };
  const bool mapped = (map_all("uid_map") || map_own("uid_map", geteuid())) &&
                      (map_all("gid_map") || (write_at(process, "setgroups", "deny") && map_own("gid_map", getegid())));
  if (!mapped) throw namespace_error(errno);
  child.tell();
}

}  // namespace ng
