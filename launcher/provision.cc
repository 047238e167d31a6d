#include "launcher/provision.h"

#include <absl/strings/str_replace.h>

#include <algorithm>
#include <ranges>

#include "common/error.h"
#include "common/text.h"
#include "io/file.h"
#include "launcher/credentials.h"

namespace ng {

Variables own_variables() {
  Variables variables;
  for (char** entry = environ; *entry; ++entry) {
    const std::string_view text = *entry;
    const size_t equals = text.find('=');
    if (equals != std::string_view::npos) variables.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  return variables;
}

std::vector<SecretSource> sources_for(const Policy& policy, const std::vector<std::string>& secret_from) {
  std::vector<SecretSource> sources;
  for (const std::string& text : secret_from) {
    SecretSource source = SecretSource::parse(text);
    if (std::ranges::find(policy.secrets, source.name, &Secret::name) == policy.secrets.end()) {
      throw Error("--secret-from names {0}, but the policy has no such secret; add --secret {0}@HOST or [secret.{0}]",
                  printable(source.name));
    }
    if (std::ranges::find(sources, source.name, &SecretSource::name) != sources.end()) {
      throw Error("--secret-from names {} twice; keep one", source.name);
    }
    sources.push_back(std::move(source));
  }
  for (const Secret& secret : policy.secrets) {
    if (std::ranges::find(sources, secret.name, &SecretSource::name) != sources.end()) continue;
    sources.push_back({secret.name, SecretSource::Kind::kVariable, secret.name});
  }
  std::ranges::sort(sources, {}, &SecretSource::kind);  // nothing is minted for a run that cannot start
  return sources;
}

bool needs_proxy(const Policy& policy) {
  return policy.terminates_any || !policy.secrets.empty() || !policy.lock.empty() ||
         std::ranges::any_of(policy.rules, &Rule::limits_requests);
}

std::string read_upstream_ca(const std::vector<std::string>& upstream_ca_files) {
  std::string roots;
  for (const std::string& path : upstream_ca_files) {
    const std::string pem = read_file(path, bound::kTrustFileBytes);
    const std::vector<std::string> certificates = certificates_in(pem);
    if (certificates.empty() || !parse_certificate(certificates.front())) {
      throw Error("--upstream-ca {} holds no certificate; give a PEM file, with BEGIN CERTIFICATE lines", path);
    }
    roots += pem + "\n";
  }
  return roots;
}

std::string read_origin_roots(const std::vector<std::string>& upstream_ca_files) {
  return read_upstream_ca(upstream_ca_files) + read_system_roots();
}

Provision::Provision(const Policy& policy, const std::vector<std::string>& secret_from, const GuardedPaths& guarded,
                     Variables given, const std::string& seed, const LoginKeeper* login,
                     const std::optional<ImageFiles>& image)
    : given_(std::move(given)), login_(login) {
  if (!image) remove_browser_leftovers(given_, guarded);
  for (SecretSource& source : sources_for(policy, secret_from)) {
    const std::string name = source.name;
    if (login && name == login->secret().name) continue;
    const Lease& lease = leases_.emplace_back(std::move(source), Program::Guard::kView);
    setup_.secrets.push_back(
        {name, make_placeholder(lease.value(), lease.is_renewed(), seed.empty() ? "" : seed + name), lease.value()});
  }
  if (login) setup_.secrets.push_back(login->secret());
  for (const SecretValue& secret : setup_.secrets) held_.emplace_back(secret);
  for (const std::string& token :
       login ? std::vector{login->tokens().refresh, login->tokens().id} : std::vector<std::string>()) {
    if (!token.empty()) held_.emplace_back(SecretValue{.name = login->secret().name, .value = token});
  }
  if (!needs_proxy(policy)) return;
  Authority authority = make_authority(terminated_names(policy));
  setup_.ca_certificate = std::move(authority.certificate);
  setup_.ca_key = std::move(authority.key);
  const Variables before = variables_without_values();  // it extends some
  if (image) {
    image_trust_.emplace(setup_.ca_certificate, before, *image);
  } else {
    trust_.emplace(setup_.ca_certificate, before, guarded);
  }
}

Variables Provision::variables_without_values() const {
  Variables variables = given_;
  for (const Lease& lease : leases_) {
    if (lease.source().kind == SecretSource::Kind::kVariable) variables.erase(lease.source().where);
  }
  std::erase_if(variables, [this](const auto& variable) { return holds_value(variable.second); });
  return variables;
}

bool Provision::holds_value(std::string_view text) const {
  return std::ranges::any_of(held_, [&](const HeldSecret& secret) { return secret.appears_in(text); });
}

std::optional<std::string> Provision::with_placeholders(std::string_view text) const {
  std::vector<std::pair<std::string, std::string>> swaps;
  swaps.reserve(held_.size());
  for (const HeldSecret& secret : held_) swaps.emplace_back(secret.value(), secret.placeholder());
  std::string swapped = absl::StrReplaceAll(std::string(text), swaps);
  return holds_value(swapped) ? std::nullopt : std::optional(std::move(swapped));
}

std::string Provision::advice_on_values_in(const std::vector<std::string>& words) const {
  for (const HeldSecret& secret : held_) {
    if (std::ranges::none_of(words, [&](const std::string& word) { return secret.appears_in(word); })) continue;
    return fmt::format(
        "the command line holds the real value of {0}, which the command could read; use single quotes, as in "
        "sh -c 'COMMAND \"${0}\"', so that a shell inside expands it to the placeholder",
        secret.name());
  }
  return "";
}

std::string Provision::placeholder(const std::string& name) const {
  const auto found = std::ranges::find(setup_.secrets, name, &SecretValue::name);
  return found == setup_.secrets.end() ? "" : found->placeholder;
}

std::vector<std::string> Provision::environment() const {
  Variables variables = variables_without_values();
  if (trust_ || image_trust_) {
    for (const auto& [name, value] : trust_ ? trust_->variables : image_trust_->variables) variables[name] = value;
  }
  for (const Lease& lease : leases_) variables[lease.source().name] = placeholder(lease.source().name);

  std::vector<std::string> entries;
  entries.reserve(variables.size());
  for (const auto& [name, value] : variables) entries.push_back(fmt::format("{}={}", name, value));
  return entries;
}

std::vector<SandboxSpec::File> Provision::files() const {
  std::vector<SandboxSpec::File> files;
  if (trust_) std::ranges::copy(trust_->files | std::views::values, std::back_inserter(files));
  if (image_trust_) {
    for (const auto& [path, bytes] : image_trust_->files) files.push_back({path, bytes});
  }
  return files;
}

std::vector<SandboxSpec::Copy> Provision::copies() const {
  return trust_ ? trust_->store.copies() : std::vector<SandboxSpec::Copy>{};
}

void Provision::follow_copies(Loop& loop, std::vector<Fd> mounted) {
  if (trust_) trust_->store.follow(loop, std::move(mounted));
}

std::vector<std::string> Provision::hidden() const {
  std::vector<std::string> paths;
  for (const Lease& lease : leases_) {
    if (!lease.files().empty()) paths.push_back(lease.files().front());
  }
  return paths;
}

std::vector<std::string> Provision::read_only() const {
  std::vector<std::string> paths;
  for (const Lease& lease : leases_) std::ranges::copy(lease.files() | std::views::drop(1), std::back_inserter(paths));
  return paths;
}

void Provision::keep_fresh(Loop& loop, const std::function<void(const SecretValue&)>& on_renewed) {
  auto secret = setup_.secrets.begin();
  for (Lease& lease : leases_) {
    lease.keep_fresh(loop, [&lease, secret, on_renewed] {
      secret->value = lease.value();
      on_renewed(*secret);
    });
    ++secret;
  }
}

}  // namespace ng
