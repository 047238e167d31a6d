#pragma once

#include "daemon/mint.h"
#include "daemon/steered.h"
#include "daemon/store.h"
#include "daemon/tenants.h"
#include "launcher/worker_pool.h"

namespace ng {

// What a daemon's sandboxes have in common.
struct Site {
  Loop& loop;
  const Store& store;
  WorkerPool& pool;
  const Tenants& tenants;
  BackgroundTasks& programs;
};

// A sandbox of `serve`. Its gate is open while a worker runs it, and shut, with no way out, at any other time.
class Attached final : public Steered {
 public:
  // Checks a request, and makes nothing yet. Throws Error.
  static std::unique_ptr<Attached> plan(Site& site, const std::string& id, api::Attach request);
  // Mints its secrets, makes its gate and plugs it in. `done` may run at once, and may destroy the sandbox.
  void build(std::function<void(const std::optional<api::Failure>&)> done);

  // A sandbox that exists already, shut.
  Attached(Site& site, const std::string& id, state::Sandbox saved);
  ~Attached() override { --post_.gates; }
  void resume_minting();

  // The same request again, perhaps with new values for its secrets. Throws Failure if it is another.
  void repeat(api::Attach request);
  bool has_vanished() const;
  bool is_at(const WorkerPool::Post& post) const { return &post == &post_; }
  bool is_open() const { return error_.empty(); }
  void try_to_open();
  void shut(std::string why);
  // Shuts the gate, and returns the slow part of closing it and revoking its secrets, for another thread.
  std::function<void()> retire();

 private:
  Receipt tell_worker(Order order) override;
  void describe(api::Sandbox& status) const override;
  void remember(const Terms& terms) override;
  void fail_closed(const Error& error) override { shut(error.what()); }

  void make();
  void open(const Fd& gate);
  void hand_over(const state::Secrets& secrets);
  void keep_minted();
  state::Secrets load_secrets() const;
  std::vector<SecretValue> secret_values(const state::Secrets& secrets) const;

  Site& site_;
  state::Sandbox saved_;  // but for the terms
  WorkerPool::Post& post_;
  Mint mint_;
  Timer mint_retry_;
  std::map<std::string, std::string> given_;  // the secrets' values, until they are in the vault

  std::string error_ = "it has not been opened yet";
  std::vector<Address> egress_;
  std::vector<Family> families_{Family::kV4};
  // The last close of a netfilter socket waits for the kernel. Holding copies keeps that wait out of the worker.
  std::vector<Fd> netlink_;
};

}  // namespace ng
