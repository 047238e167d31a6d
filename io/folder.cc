#include "io/folder.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <array>
#include <climits>
#include <cstdint>
#include <cstring>

#include "common/error.h"
#include "common/fd.h"
#include "common/text.h"

namespace ng {

std::optional<std::vector<FolderEntry>> try_entries_of(int folder, size_t most) {
  std::vector<FolderEntry> entries;
  alignas(dirent64) std::array<char, 32768> buffer;
  while (const ssize_t size = folder < 0 ? 0 : getdents64(folder, buffer.data(), buffer.size())) {
    if (size < 0 && errno == ENOENT) break;
    if (size < 0) return std::nullopt;
    for (ssize_t at = 0; at < size;) {
      const auto* entry = reinterpret_cast<const dirent64*>(&buffer[at]);
      at += entry->d_reclen;
      const std::string_view name = entry->d_name;
      if (name == "." || name == "..") continue;
      if (entries.size() == most) {
        errno = E2BIG;
        return std::nullopt;
      }
      struct stat status{};
      const bool is_unknown =
          entry->d_type == DT_UNKNOWN && fstatat(folder, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0;
      entries.push_back(
          {std::string(name), is_unknown ? static_cast<unsigned char>(IFTODT(status.st_mode)) : entry->d_type});
    }
  }
  return entries;
}

std::vector<FolderEntry> entries_of(int folder, const std::string& path, size_t most) {
  if (auto entries = try_entries_of(folder, most)) return *std::move(entries);
  const std::string cause = errno == E2BIG ? fmt::format("it holds over {} files", most) : std::strerror(errno);
  throw Error("cannot list {}: {}", printable(path), cause);
}

int open_without_links(int folder, const std::string& path, int flags) {
  const open_how how{.flags = static_cast<uint64_t>(flags | O_CLOEXEC), .resolve = RESOLVE_NO_SYMLINKS};
  return static_cast<int>(syscall(SYS_openat2, folder, path.c_str(), &how, sizeof how));
}

std::string link_at(int folder, const std::string& name) {
  std::array<char, PATH_MAX> target;
  const ssize_t size = readlinkat(folder, name.c_str(), target.data(), target.size());
  return size < 0 ? std::string() : std::string(target.data(), size);
}

std::optional<std::string> read_at(int folder, const std::string& path, size_t most) {
  const Fd file(open_without_links(folder, path, O_RDONLY | O_NONBLOCK | O_NOCTTY));
  struct stat status{};
  if (fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode) || std::cmp_greater(status.st_size, most))
    return std::nullopt;
  std::string bytes(status.st_size, '\0');
  const ssize_t size = read(file.get(), bytes.data(), bytes.size());
  if (size < 0) return std::nullopt;
  bytes.resize(size);
  return bytes;
}

}  // namespace ng
