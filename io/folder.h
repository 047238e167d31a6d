#pragma once

#include <dirent.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/limits.h"

// For folders that someone hostile may have written to. None of these follows a symbolic link, or waits for a pipe.
namespace ng {

struct FolderEntry {
  std::string name;
  unsigned char type;  // DT_REG and so on
};

// From a descriptor that has not been read yet. Without "." and "..". Empty for -1 or a folder that is gone. None, with
// errno set, if it cannot be read to its end or has more than `most`.
std::optional<std::vector<FolderEntry>> try_entries_of(int folder, size_t most = bound::kFolderEntries);
// The same, but it throws an Error that names `path`.
std::vector<FolderEntry> entries_of(int folder, const std::string& path, size_t most = bound::kFolderEntries);

// As openat(), with O_CLOEXEC, but it fails if any part of the path is a link.
int open_without_links(int folder, const std::string& path, int flags);

std::string link_at(int folder, const std::string& name);  // its target; empty if it is no link
// None if it is not a regular file, cannot be read, or holds more than `most` bytes.
std::optional<std::string> read_at(int folder, const std::string& path, size_t most);

}  // namespace ng
