#include "formats/import.h"

#include <set>

#include "common/error.h"
#include "formats/policy_file.h"
#include "fuzz/fuzz.h"
#include "policies/policy.h"

// The first byte picks the format.
void ng::fuzz(std::string_view input) {
  if (input.empty()) return;
  const std::vector<std::string> formats = import_formats();
  Import result;
  try {
    result =
        import_allowlist(input.substr(1), {.format = formats[static_cast<uint8_t>(input[0] - '0') % formats.size()]});
  } catch (const Error& error) {
    const std::string_view message = error.what();
    expect(!message.starts_with("the imported policy") || message.find("a policy can") != std::string_view::npos);
    return;
  }
  // The policy allows exactly what the account owns up to.
  std::set<std::string> accounted;
  for (const Imported& entry : result.entries) {
    expect(entry.fit != Imported::Fit::kWider && (entry.fit == Imported::Fit::kSame || !entry.note.empty()));
    if (!entry.deny) accounted.insert(entry.targets.begin(), entry.targets.end());
  }
  const Policy policy = read_policy({.text = result.policy});
  std::set<std::string> allowed;
  for (const Rule& rule : policy.rules) {
    expect(rule.private_ranges.empty() && !rule.verify && !rule.from_preset());
    for (const Target& target : rule.targets) allowed.insert(target.text());
  }
  expect(allowed == accounted && policy.secrets.empty());
}
