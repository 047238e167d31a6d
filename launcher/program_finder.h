#pragma once

#include <memory>
#include <string>

#include "common/fd.h"

namespace ng {

// The launcher's answer to one worker's ProgramQuestions. A thread does the looking, in a bounded share of its time, so
// that neither a sandbox nor the worker can hold the launcher up.
class ProgramFinder {
 public:
  ProgramFinder();

  Fd connect();  // the end for a new worker, or none
  // The worker may ask only about these sandboxes. `network` is the inode of a namespace, or 0 if the sandbox's
  // programs are not this kernel's. The first call after connect() starts the thread.
  void add(const std::string& sandbox, uint64_t network);
  void remove(const std::string& sandbox);

 private:
  struct Networks;
  static void serve(const Fd& socket, Networks& networks);

  std::shared_ptr<Networks> networks_;
  Fd socket_;  // until the thread has it
};

}  // namespace ng
