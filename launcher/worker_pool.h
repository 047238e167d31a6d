#pragma once

#include <list>

#include "launcher/host_options.h"
#include "launcher/log_writer.h"
#include "launcher/worker_process.h"
#include "sandbox/host_network.h"

namespace ng {

// The daemon's workers. Each runs the gates of one tenant, or only gates that have none. Those of no tenant start at
// once and stay; a tenant's start when they are needed, and go when they are idle. One that dies is replaced.
class WorkerPool {
 public:
  // A worker and its replacements.
  class Slot {
   public:
    Slot(WorkerPool& pool, std::string tenant);
    WorkerProcess process;

   private:
    friend WorkerPool;

    std::string tenant_;
    size_t gates_ = 0;
    bool has_answered_ = false;
    bool retiring_ = false;
    Time started_;
    Time last_released_;
    uint64_t pins_ = 0;  // as last counted
    uint64_t open_flows_ = 0;
    Timer replacer_;
  };

  struct Options {
    size_t workers = 1;  // for gates without a tenant, and at most for each tenant
    Account account;
    HostOptions host;
    std::string log;
  };

  // `on_change`: a slot's worker has died, and its gates with it, or a new one is there for them. Throws Error.
  WorkerPool(Loop& loop, Options options, std::function<void(const Slot&)> on_change);
  // Whether the first workers have all answered. Throws Error if one has died instead.
  bool has_started() const;

  // The least busy of the tenant's workers that answer, for one more gate until release(). Throws Error.
  Slot& acquire(const std::string& tenant);
  static void release(Slot& slot);
  // Calls back in a later turn, with the counts since the daemon started. A silent worker's are those it gave last.
  void count(std::function<void(const Counters&)> then);

  const Account& account() const { return options_.account; }
  const Host& host() const { return survey_.host; }
  const Proxying& proxying() const { return survey_.proxying; }
  // Reads the host's addresses and routes now, rather than in a moment. Throws Error.
  void survey();
  size_t workers() const;
  uint64_t deaths() const { return deaths_; }
  // Ends every flow and completes the log, turning the loop meanwhile.
  void finish();

 private:
  struct PendingCount {
    std::weak_ptr<void> unanswered;  // each order that is waited for holds it
    Time deadline;
    std::function<void(const Counters&)> then;
  };

  Slot& add_slot(const std::string& tenant);
  void start(Slot& slot);
  void on_death(Slot& slot, const std::string& why);
  void replace(Slot& slot);
  void retire(Slot& slot);
  void retire_idle();
  void ask_for_counts(Slot& slot, const std::shared_ptr<void>& waiting);
  void deliver_counts();

  Loop& loop_;
  Options options_;
  std::function<void(const Slot&)> on_change_;
  HostWatch host_watch_;
  order::SetHost survey_;
  std::string roots_;
  std::optional<LogWriter> log_;
  std::list<Slot> slots_;
  Timer retirer_;
  std::list<PendingCount> pending_counts_;  // one for each call of the API at most
  Timer deliverer_;
  Counters counters_;
  uint64_t deaths_ = 0;
  std::string failed_start_;
  bool finishing_ = false;
};

}  // namespace ng
