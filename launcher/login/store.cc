#include "launcher/login/store.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <thread>

#include "common/error.h"
#include "common/limits.h"
#include "common/text.h"
#include "io/file.h"
#include "io/path.h"

namespace ng {
namespace {

// Whether a draft was written to its end, and nobody has written the file since.
bool is_unfinished_save(const Login& login, const std::string& draft, const std::string& path) try {
  struct stat ours{};
  struct stat theirs{};
  return lstat(draft.c_str(), &ours) == 0 && stat(path.c_str(), &theirs) == 0 && S_ISREG(ours.st_mode) &&
         ours.st_uid == theirs.st_uid &&
         std::tie(ours.st_mtim.tv_sec, ours.st_mtim.tv_nsec) >=
             std::tie(theirs.st_mtim.tv_sec, theirs.st_mtim.tv_nsec) &&
         !tokens_in(login, read_file(draft, bound::kLoginFileBytes)).access.empty();
} catch (const Error&) {
  return false;
}

}  // namespace

// The lock is on the folder, because each save makes a new file.
LoginStore::LoginStore(const Login& login) : path_(real_path(login.path)), draft_(path_ + ".namegate-new") {
  if (path_.empty()) throw Error("the login file {} is gone; log in again, outside the sandbox", login.path);
  folder_ = Fd(must(open((parent_of(path_) + "/").c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC), "open " + path_));
  for (const Time deadline = Clock::now() + bound::kLoginLockWait; flock(folder_.get(), LOCK_EX | LOCK_NB) != 0;) {
    if (errno != EWOULDBLOCK) must(-1, "lock " + path_);
    if (Clock::now() > deadline) throw Error("another run is still refreshing the login in {}; try again", path_);
    std::this_thread::sleep_for(10ms);
  }
  if (is_unfinished_save(login, draft_, path_)) must(rename(draft_.c_str(), path_.c_str()), "replace " + path_);
  unlink(draft_.c_str());
}

LoginStore::~LoginStore() {
  if (reserved_) unlink(draft_.c_str());
}

std::string LoginStore::read() const { return read_file(path_, bound::kLoginFileBytes); }

void LoginStore::reserve() {
  const std::string action = "save new tokens beside " + path_;
  struct statx status{};
  must(statx(AT_FDCWD, path_.c_str(), 0, STATX_BASIC_STATS, &status), action);
  if ((status.stx_attributes & (STATX_ATTR_MOUNT_ROOT | STATX_ATTR_IMMUTABLE | STATX_ATTR_APPEND)) != 0) {
    throw Error("{} cannot be replaced, as it is immutable or a mount of its own; mount its folder instead", path_);
  }
  reserved_ = Fd(must(open(draft_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600), action));
  if (status.stx_uid != geteuid()) must(fchown(reserved_.get(), status.stx_uid, status.stx_gid), action);
  must(fchmod(reserved_.get(), status.stx_mode & 0777), action);
  errno = posix_fallocate(reserved_.get(), 0, static_cast<off_t>((2 * status.stx_size) + bound::kLoginBytes));
  if (errno != 0) must(-1, action);
}

// If it fails part of the way, the draft stays for the next lock to find.
void LoginStore::save(const std::string& text) {
  const std::string action = "save the new tokens in " + path_;
  const Fd draft = std::move(reserved_);
  must(write_all(draft.get(), text) ? ftruncate(draft.get(), static_cast<off_t>(text.size())) : -1, action);
  must(fsync(draft.get()), action);
  must(rename(draft_.c_str(), path_.c_str()), action);
  fsync(folder_.get());
}

}  // namespace ng
