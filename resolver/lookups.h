#pragma once

#include <absl/container/flat_hash_map.h>

#include <functional>
#include <memory>

#include "resolver/host_names.h"
#include "resolver/upstream.h"

namespace ng {

// One sandbox's questions on their way to /etc/hosts or upstream. Identical ones share a lookup, which follows CNAMEs
// and has a deadline.
class Lookups {
 public:
  using Waiter = std::function<void(const Reply& reply, uint32_t ttl)>;
  using OnAnswer = std::function<void(const Question&, Answer, std::vector<Waiter>)>;

  using Local = std::function<std::optional<Answer>(const Question&)>;

  // An alias that `may_follow` turns down is not asked about: the answer ends there, unfinished. Nor is a question that
  // `local`, if there is one, has an answer to.
  Lookups(Loop& loop, Upstream& upstream, const HostNames& names, std::function<bool(const Name&)> may_follow,
          Local local, OnAnswer on_answer);

  // False, and nothing happens, if too many wait already. Never calls back before it returns.
  bool start(const Question& question, Waiter waiter);

 private:
  struct Lookup;
  void ask(const std::shared_ptr<Lookup>& lookup, const Name& name);
  void finish(Lookup& lookup, Answer answer);

  Loop& loop_;
  Upstream& upstream_;
  const HostNames& names_;
  std::function<bool(const Name&)> may_follow_;
  Local local_;
  OnAnswer on_answer_;
  absl::flat_hash_map<Question, std::shared_ptr<Lookup>> pending_;
  size_t waiting_ = 0;
};

}  // namespace ng
