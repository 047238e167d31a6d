#include "launcher/isolation/file_state.h"

#include <fcntl.h>

#include "io/folder.h"

namespace ng {

FileState::FileState(int folder, const std::string& name, size_t small) {
  struct stat status{};
  if (fstatat(folder, name.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0) return;
  describe(status);
  if (S_ISLNK(mode)) bytes = link_at(folder, name);
  if (S_ISREG(mode) && std::cmp_less_equal(status.st_size, small)) bytes = read_at(folder, name, small);
}

FileState::FileState(const Fd& written, const std::string& content, size_t small) {
  struct stat status{};
  fstat(written.get(), &status);
  describe(status);
  if (content.size() <= small) bytes = content;
}

FileState FileState::plain() {
  FileState state;
  state.mode = S_IFREG | 0644;
  return state;
}

void FileState::describe(const struct stat& status) {
  mode = status.st_mode;
  modified = status.st_mtim;
  identity_ = {status.st_ino, status.st_size, status.st_ctim.tv_sec, status.st_ctim.tv_nsec};
}

bool FileState::operator==(const FileState& other) const {
  if (S_ISDIR(mode)) return S_ISDIR(other.mode);
  return mode == other.mode && (bytes && other.bytes ? bytes == other.bytes : identity_ == other.identity_);
}

}  // namespace ng
