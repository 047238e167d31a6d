#pragma once

#include <list>

#include "daemon/state.h"
#include "launcher/background_tasks.h"
#include "launcher/secret_source.h"

namespace ng {

// Revokes what an earlier daemon minted, and waits for the programs.
void revoke_leftovers(const std::vector<state::Minted>& left);

// The minted secrets of one attached sandbox. Their programs run on other threads, so a slow one holds nobody up.
class MintedSecrets {
 public:
  // `on_change`: the leases have new values.
  MintedSecrets(Loop& loop, BackgroundTasks& tasks, const state::Sandbox& saved, std::function<void()> on_change);

  // Revokes what an earlier daemon left, and mints every secret or none. `then` is not called after release().
  void obtain(std::vector<state::Minted> left, BackgroundTasks::Then then);
  const std::list<Lease>& leases() const { return *leases_; }
  bool renews(const std::string& name) const;
  std::vector<state::Minted> unrevoked() const;
  // Stops renewing them, and returns the work of revoking them, for another thread.
  std::function<void()> release();

 private:
  Loop& loop_;
  BackgroundTasks& tasks_;
  std::vector<SecretSource> sources_;
  std::function<void()> on_change_;
  std::shared_ptr<std::list<Lease>> leases_ = std::make_shared<std::list<Lease>>();
};

}  // namespace ng
