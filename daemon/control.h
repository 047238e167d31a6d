#pragma once

#include "daemon/steered.h"
#include "launcher/worker_process.h"

namespace ng {

// `run --control-socket`: the API for the one sandbox of a run, which any id names.
class ControlSocket final : private Steered {
 public:
  // Throws Error. So does the loop, if a grant cannot be ended.
  ControlSocket(Loop& loop, const std::string& path, std::string id, Terms terms, WorkerProcess& worker,
                std::vector<Address> egress);

 private:
  void on_call(const api::Call& call);
  Receipt tell_worker(Order order) override { return worker_.call(std::move(order)); }
  void describe(api::Sandbox& status) const override;
  void fail_closed(const Error& error) override;

  WorkerProcess& worker_;
  std::vector<Address> egress_;
  api::Server server_;
};

}  // namespace ng
