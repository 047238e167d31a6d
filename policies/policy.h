#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/limits.h"
#include "policies/lock.h"
#include "policies/request.h"
#include "policies/target.h"

namespace ng {

// What a flow must show before it is relayed, from least to most strict.
enum class Verify : uint8_t {
  kAddress,
  kEither,  // SNI or Host: never written, but the default for `requests` on ports other than 80 and 443
  kHost,
  kSni,
};

// The DNS types that a rule can ask for, besides addresses.
enum class RecordType : uint16_t { kMx = 15, kTxt = 16, kSrv = 33 };

// Targets that are allowed, with conditions. Top-level `allow`, each `--allow` and presets are rules too.
struct Rule {
  std::vector<Target> targets;  // `any_public_name` is a target of kind kAnyName
  std::string origin;           // a file's path, "--allow" or "preset NAME"
  std::string why;
  std::vector<std::string> phases;  // none: in force in every phase
  std::vector<Prefix> private_ranges;
  std::vector<RecordType> records;
  std::optional<Verify> verify;
  std::optional<std::vector<RequestPattern>> requests;
  std::optional<std::vector<GitPattern>> git_fetch;
  std::optional<std::vector<PushPattern>> git_push;
  std::optional<std::vector<std::string>> graphql_mutations;  // narrows `requests`, which a policy's rule then has too
  std::optional<uint64_t> max_upload;
  uint64_t budget = 0;  // names the counter of max_upload: the same for the same targets and limit, in any order

  // Whether only listed requests pass, so that the proxy has to read them.
  bool limits_requests() const { return requests || git_fetch || git_push || graphql_mutations; }
  bool from_preset() const { return origin.starts_with("preset "); }
};

// Where a secret may go. Its value is never part of a policy.
struct Secret {
  std::string name;                  // the variable that holds the placeholder
  std::vector<Target> hosts;         // names and wildcards; without written ports, all of them
  std::vector<std::string> headers;  // lower case
  std::vector<std::string> query;
  std::vector<std::string> json_fields;
  std::vector<std::string> form_fields;
  bool foreign_credentials = false;
  std::optional<std::vector<RequestPattern>> requests;  // the only ones that may carry it; only a profile sets this
  int line = 0;
};

// A Rule::budget, from words that describe it. Never 0, and the same in every build, since the daemon stores it.
inline uint64_t budget_key(std::string_view words) {
  uint64_t hash = 0xcbf29ce484222325;  // FNV-1a
  for (const char c : words) hash = (hash ^ static_cast<uint8_t>(c)) * 0x100000001b3;
  return hash | 1U;
}

struct Policy {
  std::string path;  // of its file, if it has one
  std::vector<Rule> rules;
  std::vector<Target> deny;
  std::vector<Target> quiet;        // blocks of these are logged, but neither printed nor counted
  std::vector<Rule> private_names;  // --private: ranges for these targets, under whichever rules allow them
  std::vector<Secret> secrets;
  LockTable lock;
  std::vector<std::string> lock_warnings;  // of entries that it does not let be fetched
  seconds max_ttl = 300s;
  seconds grace = 120s;
  Limits limits;
  bool terminates_any = false;  // the sandbox needs a CA for every name, whatever the rules
};

// A target that is allowed until a deadline, which the worker keeps by itself.
struct Grant {
  Target target;
  Time until;
  bool answered = false;  // in `watch`: it holds only where the policy has no word of its own
};

}  // namespace ng
