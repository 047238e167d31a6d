#include "cli/policy/output.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "common/error.h"
#include "common/fd.h"
#include "io/file.h"

namespace ng {
namespace {

Fd open_new(const std::string& path) {
  Fd file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!file && errno == EEXIST) throw Error("{} exists and is left as it is; name another file with --output", path);
  must(file.get(), "create " + path);
  return file;
}

void remove_and_throw(const std::string& path) {
  const int cause = errno;
  unlink(path.c_str());
  throw Error("cannot write {}: {}", path, std::strerror(cause));
}

}  // namespace

void print_out(std::string_view text) { must(write_all(STDOUT_FILENO, text) ? 0 : -1, "write to standard output"); }

void create_file(const std::string& path, std::string_view text) {
  if (path == "-") return print_out(text);
  const Fd file = open_new(path);
  if (!write_all(file.get(), text) || fsync(file.get()) < 0) remove_and_throw(path);
}

void replace_file(const std::string& path, std::string_view text) {
  const std::string next = fmt::format("{}.{}.new", path, getpid());
  create_file(next, text);
  struct stat old{};
  if (stat(path.c_str(), &old) == 0) {
    std::ignore = chown(next.c_str(), old.st_uid, old.st_gid);  // only root can, and only root needs to
    chmod(next.c_str(), old.st_mode & 0777);
  }
  if (rename(next.c_str(), path.c_str()) < 0) remove_and_throw(next);
}

void check_creatable(const std::string& path) {
  if (path == "-") return;
  open_new(path);
  unlink(path.c_str());
}

}  // namespace ng
