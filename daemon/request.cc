#include "daemon/request.h"

#include <net/if.h>

#include <algorithm>
#include <climits>

#include "common/limits.h"
#include "common/text.h"
#include "common/veth.h"
#include "formats/policy_file.h"
#include "launcher/secret_source.h"
#include "sandbox/name_files.h"

namespace ng {
namespace {

void check_device_name(const std::string& name) {
  const auto fits = [](char c) { return std::isalnum(static_cast<uint8_t>(c)) || c == '-' || c == '_'; };
  if (name.size() < IFNAMSIZ && std::ranges::all_of(name, fits)) return;
  throw Error("\"{}\" cannot name a device; use up to 15 letters, digits, - and _", printable(name));
}

void check_absolute(const std::string& path) {
  if (path.starts_with('/') && path.find('\0') == std::string::npos) return;
  throw Error("\"{}\" is not an absolute path; start it with /", printable(path));
}

void check_scopes(const api::Attach& request, const std::vector<std::string>& scopes, uid_t caller) {
  if (caller != 0) {
    throw api::Failure(403,
                       "only root may take values from the daemon's --secrets-dir; give them in `secrets` instead");
  }
  if (!request.secrets.empty() || !request.secret_programs.empty()) {
    throw Error("`secret_scopes` gives every secret its value; leave out `secrets` and `secret_programs`");
  }
  if (scopes.size() > bound::kSecretScopes) throw Error("give {} `secret_scopes` at most", bound::kSecretScopes);
  const auto fits = [](char c) { return std::isalnum(static_cast<uint8_t>(c)) || c == '-' || c == '_' || c == '.'; };
  for (const std::string& scope : scopes) {
    if (!scope.empty() && scope.size() < NAME_MAX && std::ranges::all_of(scope, fits)) continue;
    throw Error("\"{}\" cannot be a scope of secrets; use letters, digits, -, _ and dots", printable(scope));
  }
}

}  // namespace

api::Attach read_attach(std::string_view json, uid_t caller) {
  auto request = api::from_json<api::Attach>(json);
  if (request.netns.empty() == request.tap.empty()) throw Error("give either --netns PATH or --tap NAME");
  if (request.tap.empty()) {
    check_absolute(request.netns);
    if (request.tap_owner != 0) throw Error("--tap-owner goes with --tap; leave it out");
    if (request.device.empty()) request.device = VethEnd().device;
  } else if (!request.device.empty()) {
    throw Error("--device goes with --netns; leave it out");
  }
  check_device_name(request.tap + request.device);
  if (request.tap_owner >= UINT32_MAX) throw Error("--tap-owner {} is not a uid", request.tap_owner);
  if (request.policy_name.empty() && !request.policy.empty()) request.policy_name = "policy";
  if (request.privates && request.privates->empty()) request.privates.reset();
  if (request.locks && request.locks->empty()) request.locks.reset();
  if (request.secret_scopes && request.secret_scopes->empty()) request.secret_scopes.reset();
  if (request.secret_scopes) check_scopes(request, *request.secret_scopes, caller);

  for (auto& [name, value] : request.secrets) check_secret_value(printable(name), value = std::string(trim(value)));
  for (const auto& [name, path] : request.secret_programs) {
    if (caller != 0) {
      throw api::Failure(403,
                         "the daemon would run a secret's program as root, so only root may name one; give the "
                         "value instead, from env: or file:");
    }
    check_absolute(path);
  }
  return request;
}

void check_secrets(const api::Attach& request, const Policy& policy) {
  if (request.secret_scopes) return;
  for (const Secret& secret : policy.secrets) {
    if (request.secrets.count(secret.name) + request.secret_programs.count(secret.name) == 1) continue;
    throw Error("the secret {0} needs one source; give it in `secrets` or in `secret_programs`", secret.name);
  }
  for (const auto* sources : {&request.secrets, &request.secret_programs}) {
    for (const auto& [name, source] : *sources) {
      if (std::ranges::find(policy.secrets, name, &Secret::name) != policy.secrets.end()) continue;
      throw Error("the policy has no secret {0}; add [secret.{0}], or leave it out", printable(name));
    }
  }
}

PolicySource policy_of(const api::Attach& request) {
  return {.path = request.policy_name,
          .text = request.policy,
          .privates = request.privates.value_or(std::vector<std::string>()),
          .locks = request.locks ? std::make_shared<std::vector<LockFile>>(*request.locks) : nullptr,
          .phase = request.phase};
}

VethEnd veth_end_of(const api::Attach& request) {
  if (request.tap.empty()) return {.device = request.device};
  return {.mtu = 1500, .tap = request.tap, .tap_owner = static_cast<uid_t>(request.tap_owner)};
}

api::Network network_of(const api::Attach& request, const std::vector<Family>& families, const std::string& tap_netns) {
  api::Network network{.netns = request.tap.empty() ? request.netns : tap_netns,
                       .device = request.tap + request.device,
                       .mac = std::string(kSandboxMac),
                       .mtu = veth_end_of(request).mtu,
                       .nameserver = veth::gate_address(Family::kV4).text()};
  for (const Family family : families) {
    network.addresses.push_back(
        {fmt::format("{}/{}", veth::sandbox_address(family).text(), veth::prefix_length(family)),
         veth::gate_address(family).text()});
  }
  SearchList search = host_search_list();
  std::ranges::transform(search.domains, std::back_inserter(network.search), &Name::text);
  network.options = std::move(search.options);
  return network;
}

}  // namespace ng
