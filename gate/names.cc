// Question, verdict, upstream, vetting, pin, reply.

#include <cstring>

#include "gate/gate.h"

namespace ng {

void Gate::on_query(Query&& query, const Listener::Client& client) {
  const Time now = context_.loop.now();

  // Nothing goes upstream for a name that is not allowed, or past a budget.
  if (auto refusal = query_filter_.check(query, *matcher_, host_, now)) {
    if (refusal->block) {
      refusal->block->client = {client.peer.endpoint().port, client.connection ? Protocol::kTcp : Protocol::kUdp};
      const auto refuse = [this, client, query, reply = refusal->reply](const Event& named) {
        record(named);
        listener_.reply(client, query, reply, 0);
        Listener::flush();
      };
      if (reporter_.hold_for_program(*refusal->block, refuse)) return;
      refusal->block->client.reset();
      record(*refusal->block);
    }
    return listener_.reply(client, query, refusal->reply, 0);
  }

  const Question question{*std::exchange(query.name, std::nullopt), *query.family};
  if (const Cache::Entry* cached = cache_.find(question, now)) {
    return listener_.reply(client, query, cached->reply, std::chrono::floor<seconds>(cached->expiry - now).count());
  }

  if (!lookups_.start(question, [this, client, query](const Reply& reply, uint32_t ttl) {
        listener_.reply(client, query, reply, ttl);
      })) {
    record({.layer = Layer::kDns,
            .reason = Reason::kQueryLimit,
            .name = question.name.text(),
            .detail = "too many are unanswered"});
    listener_.reply(client, query, {Rcode::kServFail, Reason::kQueryLimit}, 0);
  }
}

bool Gate::look_up(const Name& name, Family family, std::function<void()> done) {
  const Question question{name, family};
  const Time now = context_.loop.now();
  return !cache_.find(question, now) && query_filter_.take_query(now) &&
         lookups_.start(question, [done = std::move(done)](const Reply&, uint32_t) { done(); });
}

void Gate::on_answer(const Question& question, Answer answer, std::vector<Lookups::Waiter> waiters) {
  const Time now = context_.loop.now();
  const Policy& policy = matcher_->policy();

  // Only what survives vetting is pinned, and the pin outlasts the reply.
  Vetted vetted = vet(question, answer, *matcher_, host_);
  if (vetted.block) record(*vetted.block);
  const PinTable::Lease lease{now + vetted.ttl + std::max(policy.grace, 1s), std::move(answer.aliases)};
  for (size_t i = 0; i < vetted.reply.addresses.size(); ++i) {
    const Address address = vetted.reply.addresses[i];
    const auto outcome = pin_table_.pin(question.name, address, vetted.reach[i], lease, policy.limits.pins, now);
    if (outcome == PinTable::Outcome::kOverLimit) {
      fail(question, vetted, Reason::kPinLimit);
      break;
    }
    if (pin_file_) pin_file_->add(pin_table_, question.name, address);
    // A flow that was opened first must not be a way round the name's rules.
    if (outcome == PinTable::Outcome::kRestricts && relay_) relay_->revise(address);
  }
  unsettled_.push_back({question, std::move(vetted), std::move(waiters)});
  settler_.at_end_of_turn();
}

// One commit for all the answers of a turn, and no reply before the kernel has acknowledged it.
void Gate::settle() {
  const Time now = context_.loop.now();
  const int error = ruleset_.commit(pin_table_, Clock::now());
  if (error != 0) cache_.clear();

  for (auto& [question, vetted, waiters] : std::exchange(unsettled_, {})) {
    const Reply& reply = vetted.reply;
    if (error != 0 && !reply.addresses.empty()) fail(question, vetted, Reason::kPinFailed, std::strerror(error));
    if (reporter_.logs() && !is_block(reply.reason)) {
      record({.layer = Layer::kDns,
              .reason = Reason::kAllowed,
              .name = question.name.text(),
              .address = reply.addresses.empty() ? std::nullopt : std::optional(reply.addresses.front()),
              .rule = matcher_->judge(question.name).rule_text()});
    }
    for (const Lookups::Waiter& waiter : waiters) waiter(reply, vetted.ttl.count());
    if (reply.rcode != Rcode::kServFail) cache_.put(question, {std::move(vetted.reply), now + vetted.ttl}, now);
  }
  Listener::flush();
  if (const auto next = pin_table_.next_sweep()) sweeper_.by(std::max(*next, now + 1s));
}

void Gate::fail(const Question& question, Vetted& vetted, Reason reason, std::string detail) {
  vetted.reply = {Rcode::kServFail, reason};
  record({.layer = Layer::kDns, .reason = reason, .name = question.name.text(), .detail = std::move(detail)});
}

void Gate::sweep() {
  pin_table_.sweep(context_.loop.now());
  settle();
}

}  // namespace ng
