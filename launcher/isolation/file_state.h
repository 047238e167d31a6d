#pragma once

#include <sys/stat.h>

#include <optional>
#include <string>
#include <tuple>

#include "common/fd.h"

namespace ng {

// Enough of a file to tell that it has changed: all of a small one, whose times may not show that.
struct FileState {
  FileState() = default;                                         // of no file
  FileState(int folder, const std::string& name, size_t small);  // of a link itself
  FileState(const Fd& written, const std::string& content,
            size_t small);   // as we wrote it, whatever has its name by now
  static FileState plain();  // of a regular file, still to be written

  mode_t mode = 0;
  std::optional<std::string> bytes;  // of a small file; of a link, its target
  timespec modified{};

  bool exists() const { return mode != 0; }
  bool operator==(const FileState& other) const;

 private:
  void describe(const struct stat& status);

  std::tuple<ino_t, off_t, time_t, long> identity_;
};

}  // namespace ng
