#pragma once

#include <future>
#include <memory>
#include <string>
#include <vector>

#include "common/clock.h"
#include "common/fd.h"

namespace ng {

// The launcher's end of the log. For each worker a thread copies whole lines from a pipe to one file or terminal, so
// that a slow or full one holds up neither the workers nor the launcher.
class LogWriter {
 public:
  struct Result {
    uint64_t lines = 0;  // written
    int error = 0;       // of the last write that failed
  };

  // `complaint`, if there is one, is said with the cause whenever writes begin to fail.
  explicit LogWriter(Fd destination, std::string complaint = "");
  LogWriter();     // for notices: to standard error, or past a ScreenGuard
  Fd make_pipe();  // its write end, for a worker. Throws Error
  void start();    // on the pipe that was made last. Throws Error

  uint64_t take_lost() const;  // lines that could not be written, since the last call
  // Waits, no longer than `patience`, for the pipes to be closed and all that came through them to be written.
  Result finish(Duration patience);

 private:
  struct State;
  std::shared_ptr<State> state_;  // a thread that is stuck in a write outlives this object
  Fd pipe_;
  std::vector<std::future<void>> copying_;
};

// Detached, and with every signal blocked. Returns why not, if it could not.
std::string start_thread(std::packaged_task<void()> task);

// Opens --log for appending. Throws Error.
Fd open_log(const std::string& path);

}  // namespace ng
