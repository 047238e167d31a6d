#pragma once

#include "daemon/attached.h"

namespace ng {

// The sandboxes of `serve`, and the answers to the API's calls.
class Fleet {
 public:
  struct Options {
    std::string state_directory;
    std::vector<std::string> tenants;
    WorkerPool::Options pool;
  };

  // Takes up the sandboxes that an earlier daemon left. Throws Error, and then has changed none of them.
  Fleet(Loop& loop, const Options& options);

  void on_call(const api::Call& call);
  size_t size() const { return sandboxes_.size(); }
  // Ends the flows. The sandboxes stay attached, for the next daemon.
  void stop();

 private:
  void attach(const api::Call& call);
  // `then` runs once nothing is left of the sandbox.
  void remove(const std::string& id, BackgroundTasks::Then then);
  void release(const std::string& id);
  void on_worker_change(const WorkerPool::Post& post);
  void check_some();
  std::string metrics();

  Store store_;
  WorkerPool pool_;
  Tenants tenants_;
  BackgroundTasks programs_;
  BackgroundTasks removals_;
  Site site_;

  std::map<std::string, std::unique_ptr<Attached>> sandboxes_;
  // An id is busy while its sandbox is being built or removed, and calls about it wait their turn.
  struct Busy {
    std::unique_ptr<Attached> unfinished;
    std::vector<api::Call> waiting;
  };
  std::map<std::string, Busy> busy_;
  std::string last_checked_;
  Timer checker_;
};

}  // namespace ng
