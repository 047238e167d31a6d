#include "launcher/mount_point.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <ranges>

#include "io/file.h"

namespace ng {

MountPoint::MountPoint(std::string path, std::string blank) : path_(std::move(path)), blank_(std::move(blank)) {
  constexpr int kTries = 8;  // a run that is ending may be removing it
  for (int tries = 1; !hold() && tries < kTries; ++tries) usleep(1000);
}

// False if trying again could help.
bool MountPoint::hold() {
  const mode_t mask = umask(022);
  for (size_t slash = 0; (slash = path_.find('/', slash + 1)) != std::string::npos;) {
    // What lies in a home folder is private; other users read the rest.
    std::string folder = path_.substr(0, slash);
    if (mkdir(folder.c_str(), path_.starts_with("/etc/") ? 0755 : 0700) == 0)
      made_folders_.push_back(std::move(folder));
  }
  const Fd made(open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644));
  umask(mask);
  if (made) write_all(made.get(), blank_);
  file_ = Fd(open(path_.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  if (!file_) return errno != ENOENT;
  struct stat status{};
  const bool locked = flock(file_.get(), LOCK_SH | LOCK_NB) == 0 || errno != EWOULDBLOCK;
  if (fstat(file_.get(), &status) != 0 || !S_ISREG(status.st_mode) || status.st_nlink == 0) file_.reset();
  return locked && status.st_nlink > 0;
}

MountPoint::~MountPoint() {
  std::string bytes(blank_.size() + 1, '\0');
  const bool is_blank =
      pread(file_.get(), bytes.data(), bytes.size(), 0) == std::ssize(blank_) && bytes.starts_with(blank_);
  struct stat status{};
  if (is_blank && flock(file_.get(), LOCK_EX | LOCK_NB) == 0 && fstat(file_.get(), &status) == 0 &&
      status.st_nlink > 0) {
    unlink(path_.c_str());
  }
  for (const std::string& folder : std::views::reverse(made_folders_)) rmdir(folder.c_str());
}

}  // namespace ng
