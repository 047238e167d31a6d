#include "launcher/worker_pool.h"

#include <algorithm>

#include "common/error.h"
#include "io/file.h"
#include "launcher/provision.h"

namespace ng {

WorkerPool::Post::Post(WorkerPool& pool) : pool_(pool), replacer_(pool.loop_, [this] { replace(); }) { start(); }

void WorkerPool::Post::start() {
  started_ = Clock::now();
  worker_.emplace(pool_.options_.account);
  worker_->send(pool_.survey_);
  worker_->send(order::SetRoots{pool_.roots_});
  if (pool_.log_) {
    worker_->send(order::SetOutputs{pool_.log_->make_inlet()});
    pool_.log_->start();
  }
  worker_->await();
  death_.emplace(pool_.loop_, worker_->fd(), EPOLLIN, [this](uint32_t) { on_death(); });
}

void WorkerPool::Post::on_death() {
  say(fmt::format("a worker died, and the flows of {} sandboxes with it; starting another", gates));
  ++pool_.deaths_;
  death_.reset();
  worker_.reset();
  pool_.on_change_(*this);
  replacer_.at(started_ + bound::kRespawnWait);
}

void WorkerPool::Post::replace() {
  try {
    start();
  } catch (const Error& error) {
    say(fmt::format("cannot start a worker: {}", error.what()));
    worker_.reset();
    return replacer_.at(Clock::now() + bound::kRespawnWait);
  }
  pool_.on_change_(*this);
}

Receipt WorkerPool::Post::call(Order order) {
  if (!worker_) throw Error("the worker has died, and is being replaced; try again in a second");
  return worker_->call(std::move(order));
}

WorkerPool::WorkerPool(Loop& loop, Options options, std::function<void(const Post&)> on_change)
    : loop_(loop),
      options_(std::move(options)),
      on_change_(std::move(on_change)),
      host_watch_(loop, [this] { survey(); }),
      survey_(survey_host(options_.host)),
      roots_(read_origin_roots(options_.host.upstream_ca)) {
  if (!options_.log.empty()) log_.emplace(open_log(options_.log), "the log " + options_.log + " is losing records: ");
  while (posts_.size() < options_.workers) posts_.emplace_back(*this);
}

// A worker fails these orders only by dying, which its post sees to.
void WorkerPool::call_all(const std::function<void(Post&)>& call) {
  for (Post& post : posts_) {
    try {
      if (post.manned()) call(post);
    } catch (const Error& error) {
      say(error.what());
    }
  }
}

// Every sandbox's cache is emptied by a change, so one that changes nothing is not passed on.
void WorkerPool::survey() {
  order::SetHost now = survey_host(options_.host);
  if (now.host == survey_.host && now.upstreams == survey_.upstreams) return;
  survey_ = std::move(now);
  call_all([&](Post& post) { post.call(survey_); });
}

WorkerPool::Post& WorkerPool::least_busy() {
  return *std::ranges::min_element(posts_, {}, [](const Post& post) { return std::pair(!post.manned(), post.gates); });
}

size_t WorkerPool::workers() const { return std::ranges::count_if(posts_, &Post::manned); }

Counters WorkerPool::count() {
  counters_.pins = counters_.open_flows = 0;
  call_all([&](Post& post) {
    const Counters more = post.call(order::Count{}).counters;
    std::ranges::transform(counters_.events, more.events, counters_.events.begin(), std::plus());
    for (const auto field : {&Counters::flows, &Counters::sent, &Counters::received, &Counters::lost_records,
                             &Counters::pins, &Counters::open_flows}) {
      counters_.*field += more.*field;
    }
  });
  if (log_) counters_.lost_records += log_->take_lost();
  return counters_;
}

void WorkerPool::finish() {
  call_all([](Post& post) { post.call(order::Finish{}); });
  if (log_) log_->finish(bound::kLogWait);
}

}  // namespace ng
