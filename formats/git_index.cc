#include "formats/git_index.h"

#include <absl/hash/hash.h>
#include <sys/stat.h>

#include <climits>

#include "common/cursor.h"
#include "common/limits.h"

namespace ng {

std::optional<GitIndex> read_git_index(std::string_view index, size_t hash_size) {
  constexpr uint16_t kExtended = 0x4000;
  constexpr uint16_t kNameSize = 0xfff;
  Cursor cursor(index);
  const bool is_index = cursor.take(4) == "DIRC";
  const uint32_t version = cursor.number(4);
  if (!is_index || version < 2 || version > 4) return std::nullopt;
  GitIndex found;
  std::string path;
  for (uint32_t count = cursor.number(4); count > 0 && cursor.ok(); --count) {
    const size_t before = cursor.rest().size();
    cursor.take(24);
    const uint32_t mode = cursor.number(4);
    cursor.take(12);
    const std::string_view hash = cursor.take(hash_size);
    const uint16_t flags = cursor.u16();
    const uint16_t more_flags = (flags & kExtended) ? cursor.u16() : 0;
    size_t dropped = path.size();  // version 4 keeps the start of the path before
    if (version == 4) {
      uint8_t byte = cursor.u8();
      for (dropped = byte & 0x7f; (byte & 0x80) && dropped < PATH_MAX; dropped = ((dropped + 1) << 7) | (byte & 0x7f))
        byte = cursor.u8();
    }
    if (dropped > path.size()) return std::nullopt;
    path.resize(path.size() - dropped);
    path += cursor.take(cursor.rest().find('\0'));
    if (path.size() >= kNameSize || path.size() != (flags & kNameSize)) return std::nullopt;
    cursor.take(version == 4 ? 1 : 8 - ((before - cursor.rest().size()) % 8));
    if (!S_ISREG(mode) && !S_ISLNK(mode)) found.submodules.insert(S_ISDIR(mode) ? path + std::string(hash) : path);
    found.staged = absl::HashOf(found.staged, path, hash, mode, flags, more_flags);
    if (found.submodules.size() > bound::kWatchedFiles) return std::nullopt;
  }
  const size_t last_extension = 8 + 4 + (2 * hash_size);
  found.may_have_others =
      index.size() > last_extension && index.substr(index.size() - last_extension).starts_with("EOIE");
  if (!cursor.ok()) return std::nullopt;
  return found;
}

}  // namespace ng
