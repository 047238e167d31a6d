#include "cli/policy/report_fixes.h"

#include <fmt/format.h>

#include <algorithm>

#include "formats/spelling.h"
#include "gate/wording.h"
#include "policies/remedy.h"
#include "review/regions.h"

namespace ng {
namespace {

constexpr size_t kFixedRows = 500;  // as many as a table shows

Verdict verdict_on(const Event& block, const Matcher& matcher) {
  const Name name = Name::parse(block.name).value_or(Name());
  return block.port ? matcher.judge(name, *block.port) : matcher.judge(name);
}

bool passes_now(const Event& block, const Matcher& matcher) {
  const Verdict verdict = verdict_on(block, matcher);
  const auto pattern = pattern_for(block.method, block.path);
  const auto covers = [&](const RequestPattern* each) { return pattern && each->covers(*pattern); };
  return verdict.allowed() &&
         (block.method.empty() || !verdict.limits_requests() || std::ranges::any_of(patterns_of(verdict), covers));
}

}  // namespace

Fixes::Fixes(const Policy& policy, const Summary::Incidents& blocks) {
  std::vector<const Summary::Incidents::value_type*> left;
  for (const auto& row : blocks) {
    if (row.second.first) left.push_back(&row);
  }
  std::ranges::stable_sort(left, std::greater(), [](const auto* row) { return row->second.count; });
  left.resize(std::min(left.size(), kFixedRows));

  // The log names no phase, but it does name the target that decided.
  for (const std::string& phase : phases_of({&policy})) {
    if (left.empty()) return;
    const Matcher matcher(policy, phase);
    std::erase_if(left, [&](const auto* row) {
      const Event& block = *row->second.first;
      if (verdict_on(block, matcher).rule_text() != block.rule) return false;
      words_[row->first] = fix(block, matcher, true);
      return true;
    });
  }
  const Matcher matcher(policy);
  for (const auto* row : left) {
    const Event& block = *row->second.first;
    words_[row->first] = fix(block, matcher, block.rule.empty() || !verdict_on(block, matcher).matches.empty());
  }
}

std::string Fixes::fix(const Event& block, const Matcher& matcher, bool knows_the_rule) {
  const bool is_request = block.reason == Reason::kRequestNotAllowed;
  const bool by_rules = is_request || block.reason == Reason::kNotAllowed || block.reason == Reason::kWrongPort;
  if (by_rules && passes_now(block, matcher)) return "the policy allows it now";
  Fix fix = fix_for(block, matcher);
  // A new port, or a new rule that takes a wildcard's place, would have none of the unknown rule's conditions.
  if (!knows_the_rule && block.reason == Reason::kWrongPort) {
    return fmt::format("to allow it, add the port to \"{}\"", block.rule);
  }
  if (!knows_the_rule && fix.rule && block.rule.substr(0, block.rule.find(':')) != block.name) {
    return fmt::format("{} of \"{}\"; --policy FILE gives a narrower rule", fix.words, block.rule);
  }
  if (fix.rule) rules_.insert(toml_of(*fix.rule));
  return std::move(fix.words);
}

std::string Fixes::words_for(const Summary::Incident& block) const {
  const auto found = words_.find(block);
  return found == words_.end() ? "" : found->second;
}

std::string Fixes::rules() const { return join({rules_.begin(), rules_.end()}, "\n"); }

}  // namespace ng
