#include "daemon/pods/configuration.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "common/text.h"
#include "daemon/messages.h"

namespace ng::cni {
namespace {

// The string at the end of a path of keys.
std::string setting(const Json& configuration, std::initializer_list<std::string_view> path,
                    std::string_view otherwise = "") {
  const Json* at = &configuration;
  size_t left = path.size();
  for (const std::string_view key : path) {
    const auto found = at->find(key);
    if (found == at->end() || found->is_null()) return std::string(otherwise);
    at = &*found;
    if (--left > 0 ? at->is_object() : at->is_string()) continue;
    throw Refusal(Code::kBadConfiguration, fmt::format("\"{}\" in the network configuration must be {}", printable(key),
                                                       left > 0 ? "an object" : "a string"));
  }
  return at->get<std::string>();
}

std::string_view pod_namespace(std::string_view arguments) {
  constexpr std::string_view kKey = "K8S_POD_NAMESPACE=";
  for (const std::string_view pair : split(arguments, ';')) {
    if (pair.starts_with(kKey)) return pair.substr(kKey.size());
  }
  return "";
}

// Whoever writes the pod chooses this, so it must not lead out of the folder of policies.
bool is_policy_name(std::string_view name) {
  const auto fits = [](char c) { return std::isalnum(static_cast<uint8_t>(c)) || c == '-' || c == '_' || c == '.'; };
  return !name.empty() && std::ranges::all_of(name, fits);
}

// A policy that `namespaces` does not mention is open to all.
void check_namespace(const Json& configuration, const std::string& policy, const std::string& its_namespace) {
  const Json all = configuration.value("namespaces", Json::object());
  if (!all.is_object() || !std::ranges::all_of(all, &Json::is_array)) {
    throw Refusal(Code::kBadConfiguration,
                  R"("namespaces" in the network configuration must look like {"POLICY": ["NAMESPACE"]})");
  }
  for (const auto& [key, list] : all.items()) {
    if (is_policy_name(key) && !key.ends_with(".toml")) continue;
    throw Refusal(Code::kBadConfiguration,
                  fmt::format(R"("namespaces" in the network configuration has the key "{}"; name the policy as a pod )"
                              "does, with no folder and no .toml",
                              printable(key)));
  }
  if (!all.contains(policy)) return;
  if (std::find(all[policy].begin(), all[policy].end(), its_namespace) != all[policy].end()) return;
  throw Refusal(Code::kRefused,
                fmt::format("the policy {} is not for the namespace \"{}\"; pick another, or have it added to "
                            "\"namespaces\" in the network configuration",
                            printable(policy), printable(its_namespace)));
}

}  // namespace

Configuration::Configuration(std::string_view text) : json_(std::make_shared<Json>(Json::parse(text, nullptr, false))) {
  if (json_->is_object()) return;
  throw Refusal(Code::kUndecodable, "standard input is no JSON object; it must hold the network configuration");
}

std::string Configuration::version() const {
  std::string asked = setting(*json_, {"cniVersion"});
  if (std::ranges::find(kVersions, asked) != kVersions.end()) return asked;
  throw Refusal(Code::kIncompatibleVersion,
                fmt::format("cniVersion \"{}\" is not supported; use {}", printable(asked), kVersions.back()));
}

std::string Configuration::socket() const { return setting(*json_, {"socket"}, api::kDefaultSocket); }

Pod Configuration::pod(std::string_view arguments) const {
  if (json_->contains("prevResult")) {
    throw Refusal(Code::kBadConfiguration, "another plugin ran before namegate-cni; make it the only one in its list");
  }
  const auto annotation = [&](std::string_view name) {
    return setting(*json_, {"runtimeConfig", "io.kubernetes.cri.pod-annotations", name});
  };
  const std::string its_namespace(pod_namespace(arguments));
  Pod pod{.tenant = setting(*json_, {"tenants", its_namespace}),
          .policy = annotation("namegate/policy"),
          .phase = annotation("namegate/phase")};
  const std::string folder = setting(*json_, {"policyDir"}, "/etc/namegate/policies");
  if (is_policy_name(pod.policy)) pod.policy_path = fmt::format("{}/{}.toml", folder, pod.policy);
  check_namespace(*json_, pod.policy, its_namespace);
  // No namespace has a dot in its name or is called _, so no pod can spell another's scope.
  if (!its_namespace.empty()) pod.secret_scopes.push_back(fmt::format("{}.{}", its_namespace, pod.policy));
  pod.secret_scopes.push_back("_." + pod.policy);
  return pod;
}

}  // namespace ng::cni
