#pragma once

#include <sys/types.h>

#include "gate/orders.h"

namespace ng {

struct Account {
  uid_t user = 0;
  gid_t group = 0;
};

// The launcher's handle on a worker. The worker dies with the handle, and with the launcher.
class WorkerProcess {
 public:
  // Forks, so the process must have one thread, and had better hold no more than the worker may know. Throws Error.
  WorkerProcess();
  // Starts this program afresh, so the worker has nothing of the launcher's memory. Takes root. Throws Error.
  explicit WorkerProcess(const Account& account);
  WorkerProcess(const WorkerProcess&) = delete;
  ~WorkerProcess();

  // Throws Error if the worker refuses the order, has died, or does not answer in time.
  Receipt call(Order order);
  // The same in two steps, for orders that the worker can carry out while the launcher does something else.
  void send(Order order);
  Receipt await();

  int fd() const { return control_.get(); }  // readable, outside a call, only if the worker has died

 private:
  Fd make_control();  // returns the worker's end

  Fd control_;
  pid_t pid_ = 0;
  size_t unanswered_ = 0;
};

// The other half of WorkerProcess(Account), for main() to call first. Returns unless this process is such a worker.
void run_if_worker(int argc, char** argv);

}  // namespace ng
