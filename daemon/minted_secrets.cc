#include "daemon/minted_secrets.h"

#include <algorithm>

#include "io/file.h"

namespace ng {

void revoke_leftovers(const std::vector<state::Minted>& left) {
  for (const auto& [path, json, digest] : left) {
    try {
      const Program program(path);
      program.check_digest(digest);
      Invocation(program, "revoke", json, bound::kRevokeWait).finish();
    } catch (const Error& error) {
      say(fmt::format("cannot revoke a secret from before the restart: {}", error.what()));
    }
  }
}

MintedSecrets::MintedSecrets(Loop& loop, BackgroundTasks& tasks, const state::Sandbox& saved,
                             std::function<void()> on_change)
    : loop_(loop), tasks_(tasks), on_change_(std::move(on_change)) {
  for (const auto& [name, path] : saved.request.secret_programs) {
    const auto digest = saved.program_digests.find(name);
    sources_.push_back(
        {name, SecretSource::Kind::kProgram, path, digest == saved.program_digests.end() ? "" : digest->second});
  }
}

void MintedSecrets::obtain(std::vector<state::Minted> left, BackgroundTasks::Then then) {
  const auto fresh = std::make_shared<std::list<Lease>>();
  const auto work = [fresh, sources = sources_, left = std::move(left)] {
    revoke_leftovers(left);
    std::list<Lease> leases;
    for (const SecretSource& source : sources) leases.emplace_back(source);
    fresh->swap(leases);
  };
  tasks_.run(work, [this, fresh, &tasks = tasks_, ours = std::weak_ptr(leases_),
                    then = std::move(then)](const std::string& error) {
    if (ours.expired()) return tasks.run([fresh] { fresh->clear(); }, [](const std::string&) {});
    leases_->swap(*fresh);
    for (Lease& lease : *leases_) lease.keep_fresh(loop_, on_change_);
    then(error);
  });
}

bool MintedSecrets::renews(const std::string& name) const {
  return std::ranges::any_of(*leases_,
                             [&](const Lease& each) { return each.source().name == name && each.is_renewed(); });
}

std::vector<state::Minted> MintedSecrets::unrevoked() const {
  std::vector<state::Minted> all;
  for (const Lease& lease : *leases_) {
    for (std::string& json : lease.unrevoked()) {
      all.push_back({lease.program().path(), std::move(json), lease.program().digest()});
    }
  }
  return all;
}

std::function<void()> MintedSecrets::release() {
  for (Lease& lease : *leases_) lease.leave_loop();
  const auto leases = std::make_shared<std::list<Lease>>(std::move(*leases_));
  leases_ = std::make_shared<std::list<Lease>>();  // which an obtain() that is under way notices
  return [leases] { leases->clear(); };
}

}  // namespace ng
