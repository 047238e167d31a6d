#include "daemon/attached.h"

#include <fcntl.h>
#include <linux/nsfs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "common/text.h"
#include "daemon/request.h"
#include "formats/policy_file.h"
#include "io/file.h"
#include "proxy/secrets/held.h"
#include "proxy/tls/authority.h"
#include "sandbox/lasting_gate.h"
#include "sandbox/namespaces.h"

namespace ng {
namespace {

uint64_t inode_of(const Fd& network) {
  struct stat status{};
  must(fstat(network.get(), &status), "identify a namespace");
  return status.st_ino;
}

void check_owner(const Fd& gate, uid_t worker) {
  const Fd users(must(ioctl(gate.get(), NS_GET_USERNS), "find the gate's owner"));
  uid_t owner = 0;
  must(ioctl(users.get(), NS_GET_OWNER_UID, &owner), "find the gate's owner");
  if (owner != worker) throw Error("its gate belongs to uid {0}; start `serve` with --worker-user {0}", owner);
}

// Takes the terms out of `saved`, so that a large policy is held once.
Terms take_terms(state::Sandbox& saved) {
  Terms terms{.policy = policy_of(saved.request), .vouched = std::exchange(saved.vouched, {})};
  saved.request.policy = std::string();
  for (const auto& [target, until] : std::exchange(saved.grants, {})) terms.grants[target] = Time(milliseconds(until));
  for (const auto& [name, placeholder] : saved.placeholders) terms.secrets.push_back(name);
  return terms.as_of(Clock::now());
}

state::Sandbox with_terms(state::Sandbox saved, const Terms& terms) {
  saved.request.policy = terms.policy.text;
  saved.request.policy_name = terms.policy.path;
  saved.request.phase = terms.policy.phase;
  saved.vouched = terms.vouched;
  for (const auto& [target, expiry] : terms.grants) {
    const auto until = std::chrono::floor<milliseconds>(expiry.time_since_epoch());
    saved.grants.push_back({target, static_cast<uint64_t>(until.count())});
  }
  return saved;
}

}  // namespace

Attached::Attached(Site& site, const std::string& id, state::Sandbox saved)
    : Steered(site.loop, id, take_terms(saved)),
      site_(site),
      saved_(std::move(saved)),
      post_(site.pool.least_busy()),
      mint_(site.loop, site.programs, saved_.request.secret_programs, [this] { keep_minted(); }),
      mint_retry_(site.loop, [this] { resume_minting(); }) {
  ++post_.gates;
}

std::unique_ptr<Attached> Attached::plan(Site& site, const std::string& id, api::Attach request) {
  const Policy policy = read_policy(policy_of(request));
  check_secrets(request, policy);
  if (!request.egress_ips.empty()) site.pool.survey();  // the address may have been added a moment ago
  site.tenants.egress_for(request, site.pool.host());

  state::Sandbox saved{.vouched = Terms::first({}, policy).vouched};
  if (!request.netns.empty()) saved.netns_inode = inode_of(open_network(request.netns));
  if (saved.netns_inode == inode_of(own_network())) {
    throw Error("{} is the daemon's own network namespace; name the sandbox's", request.netns);
  }
  for (const Secret& secret : policy.secrets) saved.placeholders[secret.name];
  auto given = std::exchange(request.secrets, {});
  saved.request = std::move(request);
  auto attached = std::make_unique<Attached>(site, id, std::move(saved));
  attached->given_ = std::move(given);
  return attached;
}

void Attached::build(std::function<void(const std::optional<api::Failure>&)> done) {
  const auto go_on = [this, done = std::move(done)](const std::string& mint_error) {
    std::optional<api::Failure> failure;
    try {
      if (!mint_error.empty()) throw Error("{}", mint_error);
      make();
    } catch (const api::Failure& refusal) {
      failure = refusal;
    } catch (const Error& error) {
      failure.emplace(500, error.what());
    }
    done(failure);
  };
  saved_.request.secret_programs.empty() ? go_on("") : mint_.obtain({}, go_on);
}

// The rules are in place before the cable is.
void Attached::make() {
  const Store& store = site_.store;
  const api::Attach& request = saved_.request;
  store.make_room(id());
  if (!terms().vouched.empty()) {
    Authority authority = make_authority(terminated_names(read_policy(terms().policy)));
    saved_.ca_certificate = std::move(authority.certificate);
    const state::Secrets secrets{std::move(authority.key), std::exchange(given_, {}), mint_.unrevoked()};
    for (const SecretValue& secret : secret_values(secrets)) {
      saved_.placeholders[secret.name] = make_placeholder(secret.value);
    }
    store.save_secrets(id(), secrets);
  }

  const Fd gate = make_gate(site_.pool.account().user, site_.pool.account().group);
  keep_network(gate, store.gate_path(id()));
  open(gate);
  const Fd network = request.tap.empty() ? open_network(request.netns) : make_network();
  if (!request.tap.empty()) keep_network(network, store.tap_path(id()));
  try {
    plug(gate, network, cable_end_of(request));
  } catch (const Error& error) {
    throw api::Failure(409, error.what());
  }
  remember(terms());
}

void Attached::open(const Fd& gate) {
  check_owner(gate, site_.pool.account().user);
  egress_ = site_.tenants.egress_for(saved_.request, site_.pool.host());
  const state::Secrets secrets = load_secrets();
  GateSockets sockets = open_gate(gate);
  std::vector<Fd> netlink;
  for (const Fd* socket : {&sockets.rules, &sockets.rejects}) {
    netlink.emplace_back(must(fcntl(socket->get(), F_DUPFD_CLOEXEC, 0), "hold the gate's sockets"));
  }
  families_.clear();
  std::ranges::transform(sockets.families, std::back_inserter(families_), &GateSockets::OfFamily::family);
  post_.call(order::Open{id(), terms().rules(), egress_, std::move(sockets),
                         ProxySetup{saved_.ca_certificate, secrets.ca_key, secret_values(secrets)},
                         site_.store.open_pins(id())});
  netlink_ = std::move(netlink);
  error_.clear();
}

void Attached::try_to_open() {
  if (is_open() || !post_.manned()) return;
  try {
    open(open_network(site_.store.gate_path(id())));
  } catch (const Error& error) {
    if (error_ != error.what()) say(fmt::format("the gate of {} stays shut: {}", id(), error.what()));
    error_ = error.what();
  }
}

void Attached::shut(std::string why) {
  try {
    if (post_.manned()) tell_worker(order::Close{id()});
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): only a dead worker fails to, and it runs no gate
  }
  error_ = std::move(why);
  netlink_.clear();
}

std::function<void()> Attached::retire() {
  const auto netlink = std::make_shared<std::vector<Fd>>(std::move(netlink_));
  shut("it is being detached");
  return [netlink, revoke = mint_.give_up()] {
    netlink->clear();
    revoke();
  };
}

bool Attached::has_vanished() const {
  try {
    return !is_plugged(open_network(site_.store.gate_path(id())));
  } catch (const Error&) {  // out of descriptors, say, which is no reason to end a sandbox
    return false;
  }
}

void Attached::repeat(api::Attach request) {
  state::Secrets secrets = load_secrets();
  const auto values = std::exchange(request.secrets, {});
  api::Attach ours = with_terms(saved_, terms()).request;
  // Paths may differ as long as they lead to the same.
  ours.policy_name = request.policy_name;
  ours.netns = request.netns;
  const uint64_t inode = request.netns.empty() ? 0 : inode_of(open_network(request.netns));
  const auto name = [](const auto& item) { return item.first; };
  if (request != ours || inode != saved_.netns_inode || !std::ranges::equal(values, secrets.values, {}, name, name)) {
    throw api::Failure(409, fmt::format("{} is attached in another way; update it, or detach it first", id()));
  }
  if (std::exchange(secrets.values, values) != values) on_our_side([&] { hand_over(secrets); });
}

Receipt Attached::tell_worker(Order order) { return is_open() ? post_.call(std::move(order)) : Receipt(); }

void Attached::remember(const Terms& terms) { site_.store.save(id(), with_terms(saved_, terms)); }

void Attached::describe(api::Sandbox& status) const {
  status.error = error_;
  status.tenant = saved_.request.tenant;
  std::ranges::transform(egress_, std::back_inserter(status.egress_ips), &Address::text);
  status.network = network_of(saved_.request, families_, site_.store.tap_path(id()));
  status.ca_certificate = saved_.ca_certificate;
  status.placeholders = saved_.placeholders;
}

state::Secrets Attached::load_secrets() const {
  return saved_.ca_certificate.empty() ? state::Secrets() : site_.store.load_secrets(id());
}

// One that has not been minted yet has no value, and its hosts' requests are refused.
std::vector<SecretValue> Attached::secret_values(const state::Secrets& secrets) const {
  std::map<std::string, std::string> values = secrets.values;
  for (const Lease& lease : mint_.leases()) values[lease.source().name] = lease.value();
  std::vector<SecretValue> all;
  for (const auto& [name, placeholder] : saved_.placeholders) all.push_back({name, placeholder, values[name]});
  return all;
}

void Attached::hand_over(const state::Secrets& secrets) {
  site_.store.save_secrets(id(), secrets);
  for (SecretValue& secret : secret_values(secrets)) tell_worker(order::SetSecret{id(), std::move(secret)});
}

void Attached::keep_minted() {
  try {
    state::Secrets secrets = load_secrets();
    secrets.unrevoked = mint_.unrevoked();
    hand_over(secrets);
  } catch (const Error& error) {
    shut(error.what());
  }
}

void Attached::resume_minting() try {
  if (saved_.request.secret_programs.empty()) return;
  mint_.obtain(load_secrets().unrevoked, [this](const std::string& error) {
    keep_minted();
    if (error.empty()) return;
    say(fmt::format("sandbox {}: {}", id(), error));
    mint_retry_.after(bound::kMintRetry);
  });
} catch (const Error& error) {
  shut(error.what());
}

}  // namespace ng
