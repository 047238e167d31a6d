#include "gate/gate.h"

#include "common/error.h"
#include "firewall/modules.h"

namespace ng {
namespace {

AddressRules address_rules(const Matcher& matcher) {
  AddressRules rules;
  const auto add = [](AddressRules::Ranges& ranges, const std::vector<Target>& targets) {
    for (const Target& target : targets) {
      if (target.kind == Target::Kind::kAddresses) ranges[target.ports].push_back(target.prefix);
    }
  };
  for (const Rule& rule : matcher.policy().rules) {
    if (matcher.in_force(rule)) add(rules.allow, rule.targets);
  }
  // A denied address is never pinned, so only address rules need the exception.
  if (!rules.allow.empty()) add(rules.deny, matcher.policy().deny);
  return rules;
}

std::shared_ptr<const Matcher> with_grants(const std::shared_ptr<const Matcher>& base, std::vector<Grant>& grants) {
  std::erase_if(grants, [](const Grant& grant) { return grant.until <= Clock::now(); });
  if (grants.empty()) return base;
  Policy policy = base->policy();
  for (const Grant& grant : grants) policy.rules.push_back({.targets = {grant.target}});
  return std::make_shared<Matcher>(std::move(policy), base->phase());
}

Host with_egress(Host host, std::vector<Address> egress) {
  host.egress = std::move(egress);
  return host;
}

}  // namespace

Gate::Gate(WorkerContext& context, const std::string& id, std::shared_ptr<const Matcher> matcher,
           std::vector<Grant> grants, std::vector<Address> egress, GateSockets sockets, ProxySetup proxy,
           const Fd& pin_file)
    : context_(context),
      base_(std::move(matcher)),
      grants_(std::move(grants)),
      grant_timer_(context.loop, [this] { update(base_, grants_); }),
      matcher_(with_grants(base_, grants_)),
      host_(with_egress(context.host, std::move(egress))),
      reporter_(context.loop, context.outputs, id),
      ruleset_(std::move(sockets.rules)),
      rejects_(
          context.loop, std::move(sockets.rejects), [this](const RejectedPacket& packet) { on_rejected(packet); },
          [this] { reporter_.record_gap("packets were refused faster than the kernel could report them"); }),
      sweeper_(context.loop, [this] { sweep(); }),
      query_filter_(matcher_->policy().limits),
      lookups_(
          context.loop, context.upstream, [this](const Name& alias) { return !matcher_->wholly_denied(alias); },
          std::bind_front(&Gate::on_answer, this)),
      listener_(context.loop, {context.relay.flow_budget, context.relay.flows}, std::bind_front(&Gate::on_query, this)),
      settler_(context.loop, [this] { settle(); }),
      proxy_(context.trust, std::move(proxy)) {
  watch_grants();
  if (pin_file) restore_pins(pin_file);
  if (const int error = ruleset_.install(address_rules(*matcher_), pin_table_, Clock::now())) {
    throw rules_error(error);
  }
  relay_.emplace(context.loop, static_cast<Gatekeeper&>(*this), proxy_, context.relay);
  for (GateSockets::OfFamily& family : sockets.families) {
    listener_.listen(std::move(family.dns_udp), std::move(family.dns_tcp));
    relay_->listen(std::move(family.relay_tcp), std::move(family.relay_udp), std::move(family.raw_udp));
  }
  for (Fd& listener : sockets.host_ports) relay_->open_host_port(std::move(listener));
  if (sockets.published) relay_->open_published(std::move(sockets.published));
}

void Gate::restore_pins(const Fd& pin_file) {
  const Time now = Clock::now();
  pin_file_.emplace(pin_file).read([&](const Name& name, const Address& address, PinTable::Pin pin) {
    const Access access = matcher_->reach(name, address, host_.classify(address), pin.aliases).access;
    if (!access.empty()) pin_table_.pin(name, address, access, std::move(pin), kUnlimited, now);
  });
  pin_table_.sweep(now);
  pin_file_->rewrite(pin_table_);
  if (const auto next = pin_table_.next_sweep()) sweeper_.by(*next);
}

void Gate::watch_grants() {
  grant_timer_.cancel();
  for (const Grant& grant : grants_) grant_timer_.by(grant.until);
}

void Gate::update(std::shared_ptr<const Matcher> base, std::vector<Grant> grants) {
  std::shared_ptr<const Matcher> matcher = with_grants(base, grants);
  settle();  // answers that were vetted under the old policy
  PinTable pin_table = pin_table_.revised(
      [&](const Name& name, const Address& address, const PinTable::Pin& pin) {
        return matcher->reach(name, address, host_.classify(address), pin.aliases).access;
      },
      context_.loop.now());
  cache_.clear();
  if (const int error = ruleset_.install(address_rules(*matcher), pin_table, Clock::now())) {
    ruleset_.install(address_rules(*matcher_), pin_table_, Clock::now());
    throw Error("the kernel did not take the new rules ({}); the old policy stays in force", std::strerror(error));
  }
  pin_table_ = std::move(pin_table);
  if (pin_file_) pin_file_->rewrite(pin_table_);
  base_ = std::move(base);
  grants_ = std::move(grants);
  watch_grants();
  matcher_.swap(matcher);
  if (matcher_->policy().limits != matcher->policy().limits) query_filter_ = QueryFilter(matcher_->policy().limits);
  relay_->revise();
}

void Gate::host_changed() {
  host_ = with_egress(context_.host, std::move(host_.egress));
  cache_.clear();
}

std::vector<LivePin> Gate::live_pins() const {
  std::vector<LivePin> pins;
  pin_table_.for_each([&](const Name& name, const Address& address, const PinTable::Pin& pin) {
    const seconds left = std::chrono::ceil<seconds>(pin.end() - context_.loop.now());
    if (left <= 0s || pins.size() == bound::kShownRows) return;
    pins.push_back({name.text(), address.text(), static_cast<uint64_t>(left.count())});
  });
  return pins;
}

std::vector<LiveFlow> Gate::live_flows() const {
  std::vector<LiveFlow> flows;
  relay_->for_each([&](const Passage& passage) {
    if (passage.ended() || flows.size() == bound::kShownRows) return;
    const Event::Traffic& traffic = passage.traffic();
    flows.push_back({passage.name().text(), passage.destination().text(), std::string(text_of(passage.port().protocol)),
                     traffic.source ? traffic.source->text() : "", traffic.sent, traffic.received});
  });
  return flows;
}

bool Gate::drain() {
  const bool more_rejects = rejects_.receive();
  return relay_->drain() || more_rejects;
}

}  // namespace ng
