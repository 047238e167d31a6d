#include "daemon/fleet.h"

#include "daemon/metrics.h"
#include "daemon/request.h"
#include "io/file.h"

namespace ng {

Fleet::Fleet(Loop& loop, const Options& options)
    : store_(options.state_directory),
      pool_(loop, options.pool, [this](const WorkerPool::Post& post) { on_worker_change(post); }),
      tenants_(options.tenants, options.pool.host.egress_ip, pool_.host()),
      programs_(loop),
      removals_(loop),
      site_{loop, store_, pool_, tenants_, programs_},
      checker_(loop, [this] { check_some(); }) {
  std::vector<std::string> leftovers;
  for (const std::string& id : store_.ids()) {
    if (std::optional<state::Sandbox> saved = store_.load(id)) {
      sandboxes_[id] = std::make_unique<Attached>(site_, id, *std::move(saved));
    } else {
      leftovers.push_back(id);
    }
  }
  for (const std::string& id : leftovers) remove(id, nullptr);
  for (const auto& [id, sandbox] : sandboxes_) {
    sandbox->try_to_open();
    sandbox->resume_minting();
  }
  checker_.at_end_of_turn();
}

void Fleet::on_call(const api::Call& call) {
  if (call.is("GET", api::kMetricsRoute)) return call.answer(200, metrics());
  if (call.is("GET", api::kListRoute)) {
    api::Sandboxes all;
    for (const auto& [id, sandbox] : sandboxes_) all.sandboxes.push_back(sandbox->status());
    return call.answer(200, api::to_json(all));
  }
  if (call.route != api::kSandboxRoute && call.route != api::kGrantsRoute) call.refuse();

  if (sandboxes_.contains(call.id) && sandboxes_.at(call.id)->has_vanished()) remove(call.id, nullptr);
  if (busy_.contains(call.id)) return busy_.at(call.id).waiting.push_back(call);

  if (call.is("PUT", api::kSandboxRoute)) return attach(call);
  if (call.is("DELETE", api::kSandboxRoute)) {
    return remove(call.id, [answer = call.answer](const std::string& error) {
      error.empty() ? answer(204, "") : answer(500, api::to_json(api::Problem{error}));
    });
  }
  if (!sandboxes_.contains(call.id)) {
    throw api::Failure(404, fmt::format("there is no sandbox {}; `namegate list` shows those there are", call.id));
  }
  sandboxes_.at(call.id)->steer(call);
}

void Fleet::attach(const api::Call& call) {
  api::Attach request = read_attach(call.body, call.peer.uid);
  if (const auto known = sandboxes_.find(call.id); known != sandboxes_.end()) {
    known->second->repeat(std::move(request));
    return call.answer(200, api::to_json(known->second->status()));
  }

  std::unique_ptr<Attached> planned = Attached::plan(site_, call.id, std::move(request));
  Attached& sandbox = *planned;
  busy_[call.id].unfinished = std::move(planned);
  sandbox.build([this, id = call.id, answer = call.answer](const std::optional<api::Failure>& failure) {
    const Attached& built = *(sandboxes_[id] = std::move(busy_.at(id).unfinished));
    if (failure) {
      return remove(id, [answer, failure](const std::string&) {
        answer(failure->status, api::to_json(api::Problem{failure->what()}));
      });
    }
    answer(200, api::to_json(built.status()));
    release(id);
  });
}

void Fleet::remove(const std::string& id, BackgroundTasks::Then then) {
  std::function<void()> finish_closing = [this, id] {  // of one that a crash left half made or half removed
    if (store_.has_secrets(id)) revoke_left(store_.load_secrets(id).unrevoked);
  };
  if (const auto removed = sandboxes_.extract(id)) finish_closing = removed.mapped()->retire();
  try {
    store_.forget(id);  // at once, so that no successor opens it again
  } catch (const Error& error) {
    say(error.what());
  }
  busy_.try_emplace(id);
  removals_.run(
      [this, id, finish_closing] {
        finish_closing();
        store_.clear(id);
      },
      [this, id, then = std::move(then)](const std::string& error) {
        if (!error.empty()) say(error);
        if (then) then(error);
        release(id);
      });
}

void Fleet::release(const std::string& id) {
  const auto released = busy_.extract(id);
  for (const api::Call& call : released.mapped().waiting) call.attempt([&] { on_call(call); });
}

void Fleet::on_worker_change(const WorkerPool::Post& post) {
  for (const auto& [id, sandbox] : sandboxes_) {
    if (sandbox->is_at(post)) post.manned() ? sandbox->try_to_open() : sandbox->shut("its worker has died");
  }
}

// The kernel tells nobody outside a gate that its cable has gone, so each is looked at in turn.
void Fleet::check_some() {
  constexpr int kRoundsPerSecond = 10;
  for (size_t left = bound::kChecksPerSecond / kRoundsPerSecond; left > 0; --left) {
    const auto next = sandboxes_.upper_bound(last_checked_);
    if (next == sandboxes_.end()) {
      last_checked_.clear();
      return checker_.at(Clock::now() + 1s);
    }
    last_checked_ = next->first;
    next->second->has_vanished() ? remove(last_checked_, nullptr) : next->second->try_to_open();
  }
  checker_.at(Clock::now() + (1000ms / kRoundsPerSecond));
}

std::string Fleet::metrics() {
  Metrics metrics{.counters = pool_.count(), .workers = pool_.workers(), .worker_deaths = pool_.deaths()};
  for (const auto& [id, sandbox] : sandboxes_) ++(sandbox->is_open() ? metrics.open_gates : metrics.shut_gates);
  return metrics.text();
}

void Fleet::stop() {
  pool_.finish();
  programs_.stop();
  removals_.stop();
}

}  // namespace ng
