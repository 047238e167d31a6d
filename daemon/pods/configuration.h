#pragma once

#include <array>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "common/error.h"

namespace ng::cni {

using Json = nlohmann::json;

inline constexpr std::array<std::string_view, 4> kVersions{"0.3.0", "0.3.1", "0.4.0", "1.0.0"};

// The specification's error codes. From 100 on they are a plugin's own.
enum class Code : uint8_t {
  kIncompatibleVersion = 1,
  kUnknownContainer = 3,
  kBadVariable = 4,
  kUndecodable = 6,
  kBadConfiguration = 7,
  kTryAgainLater = 11,
  kRefused = 100,
};

class Refusal : public Error {
 public:
  Refusal(Code why, std::string_view message) : Error("{}", message), code(why) {}
  Code code;
};

// What the configuration and the pod's annotations ask for.
struct Pod {
  std::string tenant;
  std::string policy;       // as the pod wrote it
  std::string policy_path;  // empty unless that names a file directly in the folder of policies
  std::string phase;
  std::vector<std::string> secret_scopes;  // the values that the operator has given this policy in this namespace
};

// The network configuration that a runtime passes. Every member throws Refusal for a value that it cannot use.
class Configuration {
 public:
  explicit Configuration(std::string_view text);

  std::string version() const;
  std::string socket() const;
  // For ADD alone, so that nothing a pod wrote can hold up its DEL. `arguments` is the value of CNI_ARGS.
  Pod pod(std::string_view arguments) const;

 private:
  std::shared_ptr<const Json> json_;
};

}  // namespace ng::cni
