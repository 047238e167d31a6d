#pragma once

#include <list>

#include "launcher/host_options.h"
#include "launcher/log_writer.h"
#include "launcher/worker_process.h"
#include "sandbox/host_network.h"

namespace ng {

// The daemon's workers. One that dies is replaced.
class WorkerPool {
 public:
  // A place for a worker, and for the gates that it runs.
  class Post {
   public:
    explicit Post(WorkerPool& pool);
    bool manned() const { return worker_.has_value(); }
    Receipt call(Order order);  // throws Error
    size_t gates = 0;

   private:
    friend WorkerPool;
    void start();
    void replace();
    void on_death();

    WorkerPool& pool_;
    std::optional<WorkerProcess> worker_;
    std::optional<Watch> death_;
    Timer replacer_;
    Time started_;
  };

  struct Options {
    size_t workers = 1;
    Account account;
    HostOptions host;
    std::string log;
  };

  // `on_change`: a post's worker has died, and its gates with it, or a new one is ready for them. Throws Error.
  WorkerPool(Loop& loop, Options options, std::function<void(const Post&)> on_change);

  Post& least_busy();
  const Account& account() const { return options_.account; }
  const Host& host() const { return survey_.host; }
  // Reads the host's addresses and routes now, rather than in a moment. Throws Error.
  void survey();

  Counters count();  // since the daemon started
  size_t workers() const;
  uint64_t deaths() const { return deaths_; }
  // Ends every flow, and completes the log.
  void finish();

 private:
  void call_all(const std::function<void(Post&)>& call);

  Loop& loop_;
  Options options_;
  std::function<void(const Post&)> on_change_;
  HostWatch host_watch_;
  order::SetHost survey_;
  std::string roots_;
  std::optional<LogWriter> log_;
  std::list<Post> posts_;
  Counters counters_;
  uint64_t deaths_ = 0;
};

}  // namespace ng
