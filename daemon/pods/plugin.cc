#include "daemon/pods/plugin.h"

#include <unistd.h>

#include <nlohmann/json.hpp>

#include "common/limits.h"
#include "common/text.h"
#include "daemon/client.h"
#include "daemon/pods/configuration.h"
#include "formats/policy_file.h"
#include "formats/text_file.h"
#include "io/file.h"

namespace ng::cni {
namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

std::string needed_variable(const char* name) {
  std::string value = variable(name);
  if (!value.empty()) return value;
  throw Refusal(Code::kBadVariable, fmt::format("{} is not set; a container runtime starts this plugin", name));
}

std::string read_input() {
  std::string text;
  std::array<char, 16 << 10> chunk;
  for (ssize_t size = 0; (size = read(STDIN_FILENO, chunk.data(), chunk.size())) > 0;) {
    text.append(chunk.data(), size);
    if (text.size() > bound::kApiRequestBytes)
      throw Refusal(Code::kUndecodable, "the network configuration is too large");
  }
  return text;
}

// With the device in it, the DEL that follows a failed second attachment leaves the first alone.
std::string sandbox_id() {
  std::string id = needed_variable("CNI_CONTAINERID");
  return id + "." + needed_variable("CNI_IFNAME");
}

api::Attach attachment(const Pod& pod) {
  api::Attach request;
  request.netns = needed_variable("CNI_NETNS");
  request.device = needed_variable("CNI_IFNAME");
  request.tenant = pod.tenant;
  if (pod.policy.empty()) {
    request.policy_name = "offline: no annotation namegate/policy";
  } else if (!is_regular_file(pod.policy_path)) {
    request.policy_name = fmt::format("offline: no policy \"{}\"", printable(pod.policy, 64));
  } else {
    try {
      const PolicySource source = load_policy_file(pod.policy_path);
      request.policy = decode_text(source.text);
      if (!read_policy(source).secrets.empty()) request.secret_scopes = pod.secret_scopes;
    } catch (const Error& error) {
      throw Refusal(Code::kRefused, fmt::format("policy {}: {}", pod.policy, error.what()));
    }
    request.policy_name = pod.policy_path;
    request.phase = pod.phase;
  }
  return request;
}

Json result_of(const api::Network& network, const std::string& version) {
  Json result{{"cniVersion", version}};
  result["interfaces"].push_back({{"name", network.device}, {"mac", network.mac}, {"sandbox", network.netns}});
  for (const auto& [address, gateway] : network.addresses) {
    const bool v6 = address.find(':') != std::string::npos;
    Json ip{{"address", address}, {"gateway", gateway}, {"interface", 0}};
    if (version.starts_with("0.")) ip["version"] = v6 ? "6" : "4";
    result["ips"].push_back(std::move(ip));
    result["routes"].push_back({{"dst", v6 ? "::/0" : "0.0.0.0/0"}, {"gw", gateway}});
  }
  result["dns"]["nameservers"].push_back(network.nameserver);
  if (!network.search.empty()) result["dns"]["search"] = network.search;
  if (!network.options.empty()) result["dns"]["options"] = network.options;
  return result;
}

api::Network network_of(const api::Sandbox& sandbox) {
  if (sandbox.error.empty() && sandbox.network) return *sandbox.network;
  throw Refusal(Code::kTryAgainLater, fmt::format("the gate of {} is shut: {}", sandbox.id, sandbox.error));
}

// What to print, if anything. `version` is set as soon as it is known, since errors carry it too.
Json operate(std::string& version) {
  const std::string command = needed_variable("CNI_COMMAND");
  if (command == "VERSION") return {{"cniVersion", version}, {"supportedVersions", kVersions}};
  if (command != "ADD" && command != "DEL" && command != "CHECK") {
    throw Refusal(Code::kBadVariable,
                  fmt::format("CNI_COMMAND is \"{}\"; use ADD, DEL, CHECK or VERSION", printable(command)));
  }
  const Configuration configuration(read_input());
  version = configuration.version();

  const api::Client daemon(configuration.socket());
  const std::string id = sandbox_id();
  if (command == "ADD") {
    return result_of(network_of(daemon.attach(id, attachment(configuration.pod(variable("CNI_ARGS"))))), version);
  }
  if (command == "DEL") {
    daemon.detach(id);
  } else if (const std::string netns = network_of(daemon.show(id)).netns; netns != needed_variable("CNI_NETNS")) {
    throw Refusal(Code::kRefused, fmt::format("{} is attached in {}, not in CNI_NETNS", id, netns));
  }
  return nullptr;
}

Code code_of(const std::exception& error) {
  if (const auto* refusal = dynamic_cast<const Refusal*>(&error)) return refusal->code;
  const auto* answer = dynamic_cast<const api::Failure*>(&error);
  if (!answer || answer->status >= 500) return Code::kTryAgainLater;
  return answer->status == 404 ? Code::kUnknownContainer : Code::kRefused;
}

bool print(const Json& output) {
  return write_all(STDOUT_FILENO, output.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n");
}

}  // namespace

bool is_invoked(int argc, char** argv) {
  if (argc == 0) return false;
  return split(argv[0], '/').back() == "namegate-cni" || (argc == 1 && !variable("CNI_COMMAND").empty());
}

int run_plugin() {
  std::string version(kVersions.back());
  try {
    const Json result = operate(version);
    return result.is_null() || print(result) ? 0 : 1;
  } catch (const std::exception& error) {
    print({{"cniVersion", version}, {"code", code_of(error)}, {"msg", error.what()}});
    return 1;
  }
}

}  // namespace ng::cni
