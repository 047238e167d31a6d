#include "formats/import.h"

#include <set>

#include "common/error.h"
#include "formats/policy_file.h"
#include "fuzz/fuzz.h"
#include "policies/policy.h"

// The first byte picks the format. What follows a form feed is every file that the allowlist names.
void ng::fuzz(std::string_view input) {
  if (input.empty()) return;
  const std::vector<std::string> formats = import_formats();
  const std::string_view text = input.substr(1, input.find('\f', 1) - 1);
  const std::string named(input.substr(std::min(text.size() + 2, input.size())));
  Import result;
  try {
    result = import_allowlist(
        text, {.format = formats[static_cast<uint8_t>(input[0] - '0') % formats.size()],
               .read_files = [&](const std::string&) { return std::vector<NamedFile>{{"named", named}}; }});
  } catch (const Error& error) {
    const std::string_view message = error.what();
    expect(!message.starts_with("the imported policy") || message.find("a policy can") != std::string_view::npos);
    return;
  }
  // The policy allows exactly what the account owns up to.
  std::set<std::string> accounted;
  for (const Imported& entry : result.entries) {
    expect(entry.fit != Imported::Fit::kWider && (entry.fit == Imported::Fit::kSame || !entry.note.empty()));
    expect(entry.targets.empty() || !has_expression(entry.text));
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
