#include "common/error.h"
#include "formats/json_patch.h"
#include "formats/policy_file.h"
#include "formats/profile.h"
#include "formats/syntax.h"
#include "formats/text_file.h"
#include "formats/writer.h"
#include "fuzz/fuzz.h"
#include "review/diff.h"
#include "review/lint.h"

namespace ng {
namespace {

// The input as an agent's profile, and as a settings file that a sandbox has left.
void fuzz_profile(std::string_view input) {
  const std::vector<std::string> patch{R"({"a": {"b": 1}, "c": null})"};
  if (const auto patched = json_patched(input, patch)) expect(!json_patched(*patched, patch));
  try {
    for (const Credential& credential : read_profile(input, "p.toml").credentials) {
      for (const SeededFile& file : credential.files)
        expect(!file.path.starts_with('/') && ("/" + file.path + "/").find("/../") == std::string::npos);
    }
  } catch (const Error& error) {
    const std::string_view message = error.what();
    expect(message.starts_with("p.toml"));
    for (const char c : message) expect(c >= ' ' && c <= '~');
  }
}

}  // namespace
}  // namespace ng

void ng::fuzz(std::string_view input) {
  fuzz_profile(input);
  Policy policy;
  try {
    policy = read_policy({.path = "p.toml", .text = std::string(input)});
  } catch (const Error& error) {
    const std::string_view message = error.what();
    expect(message.starts_with("p.toml"));
    for (const char c : message) expect(c >= ' ' && c <= '~');
    return;
  }
  for (const Rule& rule : policy.rules) {
    expect(!rule.targets.empty());
    for (const Target& target : rule.targets) {
      expect(!target.ports.empty() && target.line > 0);
      expect(target.kind != Target::Kind::kAddresses || (!rule.limits_requests() && rule.private_ranges.empty()));
      if (target.kind != Target::Kind::kAnyName) expect(parse_target(target.text()).ports == target.ports);
    }
  }
  expect(gains(policy, policy).empty());
  lint(policy);
  ways_out(policy);

  // An edit either shows as broken, or changes nothing but the list.
  try {
    const Policy edited = read_policy({.text = with_items(decode_text(input), "allow", {{"fuzz-added.invalid:7"}})});
    expect(edited.deny.size() == policy.deny.size() && edited.secrets.size() == policy.secrets.size());
    for (const Gain& gain : gains(policy, edited)) expect(gain.subject == "fuzz-added.invalid");
  } catch (const Error&) {
    return;
  }
}
