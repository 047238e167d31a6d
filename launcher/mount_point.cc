// What is made here has the sticky bit from its first moment, which marks it even if the run is killed right then.

#include "launcher/mount_point.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "io/file.h"
#include "sandbox/view.h"

namespace ng {
namespace {

constexpr int kOpenFile = O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;

// Makes what is missing, unless `mode` is 0.
Fd open_folder(const std::filesystem::path& path, mode_t mode = 0) {
  Fd folder;
  for (const std::filesystem::path& name : path) {
    if (mode != 0) mkdirat(folder.get(), name.c_str(), mode | S_ISVTX);
    folder = Fd(openat(folder.get(), name.c_str(), O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
    if (!folder) break;
  }
  return folder;
}

bool is_marked(const struct stat& status) {
  return (status.st_mode & (S_ISVTX | S_IWOTH)) == S_ISVTX && status.st_uid == geteuid();
}

bool any_holds(const std::vector<std::string>& folders, const std::string& path) {
  return std::ranges::any_of(folders, [&](const std::string& folder) {
    const std::string real = future_path(folder);
    return !real.empty() && is_within(path, real);
  });
}

}  // namespace

bool GuardedPaths::hides(const std::string& path) const { return any_holds(hidden, path); }
bool GuardedPaths::holds(const std::string& path) const {
  return is_isolated || hides(path) || any_holds(read_only, path);
}

std::string future_path(const std::string& path) {
  const std::string existing = nearest_existing(path);
  const std::string real = real_path(existing);
  if (real.empty() || real == "/") return "";
  return real + (path.starts_with(existing) ? path.substr(existing.size()) : "/" + path);
}

MountPoint::MountPoint(std::string path, std::string blank, bool may_change)
    : path_(std::move(path)), blank_(std::move(blank)), may_change_(may_change) {
  constexpr int kTries = 8;  // a run that is ending may be removing it
  for (int tries = 1; !hold() && tries < kTries; ++tries) usleep(1000);
}

// False if trying again could help.
bool MountPoint::hold() {
  const std::filesystem::path path = path_;
  const mode_t mask = umask(022);
  // What lies in a home folder is private; other users read the rest.
  const Fd folder = open_folder(path.parent_path(), !may_change_ ? 0 : path_.starts_with("/etc/") ? 0755 : 0700);
  umask(mask);
  if (!folder) return errno != ENOENT;
  constexpr int kMake = O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC;
  const Fd made(may_change_ ? openat(folder.get(), path.filename().c_str(), kMake, S_ISVTX | 0644) : -1);
  if (made && write_all(made.get(), blank_)) fchmod(made.get(), 0644);
  file_ = Fd(openat(folder.get(), path.filename().c_str(), kOpenFile));
  if (!file_) return errno != ENOENT;
  struct stat status{};
  const bool locked = flock(file_.get(), LOCK_SH | LOCK_NB) == 0 || errno != EWOULDBLOCK;
  if (fstat(file_.get(), &status) != 0 || !S_ISREG(status.st_mode) || status.st_nlink == 0) file_.reset();
  return locked && status.st_nlink > 0;
}

MountPoint::~MountPoint() try {
  flock(file_.get(), LOCK_UN);
  if (may_change_) remove_blank(path_, blank_);
} catch (const std::exception&) {
  return;
}

void remove_blank(const std::string& path, const std::string& blank, const GuardedPaths& guarded) {
  int levels = path.starts_with("/etc/") ? 5 : 3;  // never the home itself
  for (std::filesystem::path at = path; levels-- > 0; at = at.parent_path()) {
    struct stat status{};
    if (lstat(at.c_str(), &status) != 0) continue;
    if (guarded.holds(at) || (at != path && !is_marked(status))) return;
    const Fd folder = open_folder(at.parent_path());
    const std::string name = at.filename();
    if (at != path) {
      if (unlinkat(folder.get(), name.c_str(), AT_REMOVEDIR) != 0) return;
      continue;
    }
    const Fd file(openat(folder.get(), name.c_str(), kOpenFile));
    std::string bytes(blank.size() + 1, '\0');
    const ssize_t size = pread(file.get(), bytes.data(), bytes.size(), 0);
    const bool is_blank = size == 0 ? is_marked(status) : size == std::ssize(blank) && bytes.starts_with(blank);
    if (!is_blank || flock(file.get(), LOCK_EX | LOCK_NB) != 0) return;
    if (fstat(file.get(), &status) == 0 && status.st_nlink > 0) unlinkat(folder.get(), name.c_str(), 0);
  }
}

}  // namespace ng
