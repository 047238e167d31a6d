// Behind --upstream-proxy. An allowed name is answered with an invented address, which is vetted and pinned like any
// other, and its flows are admitted like any others. Only then do they leave through the proxy, by name.

#include "gate/gate.h"

namespace ng {

void WorkerContext::set_proxying(Proxying given) {
  proxying = std::move(given);
  if (proxying.upstream) upstream_proxy.emplace(loop, upstream, names, trust, *proxying.upstream);
}

void Gate::set_host(Host host, std::vector<Address> egress) {
  if (context_.upstream_proxy) {
    host.invented = invented_.ranges();
    proxys_host_ = host;
    proxys_host_.routed = {Prefix::parse("0.0.0.0/0"), Prefix::parse("::/0")};
  }
  host_ = std::move(host);
  host_.egress = std::move(egress);
}

bool Gate::is_for_proxy(const Question& question) const {
  const Proxying& proxying = context_.proxying;
  return proxying.resolves(question.name) &&
         (!question.record || proxying.resolves(service_host(question.name).value_or(question.name)));
}

// A name in /etc/hosts keeps its address, which the sandbox may have from its own copy of the file.
std::optional<Answer> Gate::answer_for_proxy(const Question& question) {
  using enum Answer::Status;
  if (!is_for_proxy(question)) return std::nullopt;
  if (auto listed = context_.names.find(question)) return listed;
  const Name& name = question.name;
  Answer answer{.status = kComplete, .ttl = bound::kInventedTtl, .invented = true};
  if (question.record) {
    record({.layer = Layer::kDns,
            .reason = Reason::kNote,
            .name = name.text(),
            .detail = "a web proxy looks up no records; if the host's resolver has them, use --no-proxy"});
    return answer;
  }
  if (is_forbidden_name(name)) record({.layer = Layer::kDns, .reason = Reason::kForbiddenAddress, .name = name.text()});
  if (is_forbidden_name(name) || searches_.is_step_to_allowed(name, *matcher_))
    return Answer{.status = kNoSuchName, .ttl = 0s, .invented = true};

  const size_t before = invented_.names().size();
  if (!invented_.give(name, Family::kV4))
    return Answer{.failure = fmt::format("all {} invented addresses of this sandbox are taken", before)};
  if (pin_file_ && invented_.names().size() > before) pin_file_->add_invented(pin_table_);
  if (const auto address = invented_.find(name, question.family)) answer.addresses = {*address};
  return answer;
}

// With a lapsed pin, so that a client that still has the address gets a fresh one.
void Gate::restore_invented(const Name& name) {
  const Time now = Clock::now();
  for (const Family family : kFamilies) {
    const auto address = invented_.give(name, family);
    if (!address || !context_.proxying.resolves(name)) continue;
    const Reach reach = matcher_->reach(name, *address, AddressClass::kInvented);
    if (!reach.ports.empty()) pin_table_.pin(name, *address, reach, {now}, kUnlimited, now);
  }
}

UpstreamProxy* Gate::proxy_for(const Name& name, const Address& address, Port port) const {
  if (!context_.upstream_proxy) return nullptr;
  const bool is_invented = host_.classify(address) == AddressClass::kInvented;
  return is_invented || context_.proxying.carries(name, address, port) ? &*context_.upstream_proxy : nullptr;
}

Admission Gate::by_way_of_proxy(Admission admission, const Address& address, Port port, const FirstBytes& first,
                                bool once) const {
  KnownProxy& proxy = *context_.upstream_proxy;
  if (admission.verdict.allowed() && port == Port{proxy.url().port}) proxy.refresh();
  if (admission.verdict.allowed() && proxy.is_at(admission.name, address, port))
    return {.verdict = {Reason::kIsProxy}, .name = admission.name};
  if (!proxy_for(admission.name, address, port)) return admission;
  const auto inspects = first.kind == FirstBytes::Kind::kTls
                            ? proxy.inspects({admission.name, address, port, first.name})
                            : proxy.may_inspect();
  return through_proxy(std::move(admission), matcher(once), port, first, inspects);
}

// The record of a flow does not give an invented address as its destination.
Event Gate::by_invented_name(Event event) const {
  if (event.reason == Reason::kNoRoute && event.port.value_or(Port()).protocol == Protocol::kUdp &&
      proxy_for(Name::parse(event.name).value_or(Name()), event.address.value_or(Address()), *event.port)) {
    event.detail = "UDP cannot pass the upstream proxy; if it needs none, use --no-proxy";
  }
  const Name* name = event.address ? invented_.name_at(*event.address) : nullptr;
  if (!name || event.layer == Layer::kDns) return event;
  if (event.name.empty()) event.name = name->text();
  event.invented = std::exchange(event.address, std::nullopt);
  return event;
}

}  // namespace ng
