#pragma once

#include "cli/command.h"
#include "formats/lock/lock_file.h"

namespace ng {

// --lock, and the flags that go with it.
class LockOptions {
 public:
  void add_to(std::vector<Option>& options);
  // Reads the files, and holds them against the advisories. None without --lock. Throws Error.
  std::shared_ptr<const std::vector<LockFile>> read() const;

 private:
  std::vector<std::string> files_;
  std::vector<std::string> extras_;
  std::string advisories_;
};

}  // namespace ng
