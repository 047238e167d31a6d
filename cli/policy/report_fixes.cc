#include "cli/policy/report_fixes.h"

#include <fmt/format.h>

#include <algorithm>

#include "formats/package_url.h"
#include "formats/proxy_settings.h"
#include "formats/spelling.h"
#include "gate/wording.h"
#include "launcher/provision.h"
#include "policies/package.h"
#include "policies/remedy.h"
#include "policies/route.h"
#include "review/regions.h"

namespace ng {
namespace {

constexpr size_t kFixedRows = 500;  // as many as a table shows
constexpr std::string_view kToAllow = "to allow it: ";
constexpr std::string_view kAllowedNow = "the policy allows it now";
constexpr std::string_view kOnlyLocked = "only downloads of locked packages pass";
constexpr std::string_view kNoFix = "none: find out why the file and the lock file differ";

Verdict verdict_on(const Event& block, const Matcher& matcher) {
  const Name name = Name::parse(block.name).value_or(Name());
  return block.port ? matcher.judge(name, *block.port) : matcher.judge(name);
}

// The log has neither the query nor the body, so without an entry only a fetch can be told to pass.
bool lists_entry(const Event& block, const Verdict& verdict, const Route& route) {
  if (block.reason == Reason::kMutationNotAllowed)
    return route.reason == Reason::kAllowed && verdict.lists_mutation(block.entry);
  if (block.reason != Reason::kPushNotAllowed)
    return route.may_fetch && route.reason == Reason::kAllowed && route.kind != Route::Kind::kPush;
  const size_t colon = block.entry.find(':');
  return std::ranges::any_of(route.refs, [&](const GitPattern* ref) {
    return colon == std::string::npos || ref->matches(block.entry.substr(colon + 1));
  });
}

bool passes_now(const Event& block, const Matcher& matcher) {
  const Verdict verdict = verdict_on(block, matcher);
  if (verdict.allowed() && verdict.limits_requests() && !block.method.empty()) {
    const Route route = route_of(verdict, block.method, block.path);
    if (route.kind != Route::Kind::kPlain) return lists_entry(block, verdict, route);
  }
  const auto pattern = pattern_for(block.method, block.path);
  const auto covers = [&](const RequestPattern* each) { return pattern && each->covers(*pattern); };
  return verdict.allowed() &&
         (block.method.empty() || !verdict.limits_requests() || std::ranges::any_of(patterns_of(verdict), covers));
}

std::string lock_fix(const Event& block) {
  const auto package = PackageUrl::parse(block.package);
  const std::string flag = package && (block.method == "GET" || block.method == "HEAD") ? package->extra_flag() : "";
  return flag.empty() ? std::string(kOnlyLocked) : std::string(kToAllow) + flag;
}

// The hints for addresses put the name and the rule's ports into a flag as they are.
bool is_safe_to_paste(const Event& block) {
  const size_t ports = std::min(block.rule.find(':'), block.rule.size());
  return block.name.empty() ||
         (Name::parse(block.name) && block.rule.find_first_not_of(":0123456789,-*/tcpud", ports) == std::string::npos);
}

}  // namespace

Fixes::Fixes(const Policy& policy, const Summary::Incidents& blocks) : proxies_(proxies_in_use(own_variables())) {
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
  if (block.web_proxy || is_for_web_proxy(block, proxies_)) return std::string(kNeverAllowProxy);
  if (block.reason == Reason::kNotInLock && !block.detail.starts_with(kOtherFile)) return lock_fix(block);
  if ((block.reason == Reason::kPrivateAddress || block.reason == Reason::kNotPinned) && !is_safe_to_paste(block))
    return "";
  const bool is_request = block.reason == Reason::kRequestNotAllowed || !block.entry.empty();
  const bool by_rules = is_request || block.reason == Reason::kNotAllowed || block.reason == Reason::kWrongPort;
  if (by_rules && passes_now(block, matcher)) return std::string(kAllowedNow);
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
  if (block.reason == text_of(Reason::kHashMismatch)) return std::string(kNoFix);
  const auto found = words_.find(block);
  return found == words_.end() ? "" : found->second;
}

Cell Fixes::cell_for(const Summary::Incident& block) const {
  const std::string words = words_for(block);
  for (const std::string_view opening :
       {kToAllow, kAllowedNow, kOnlyLocked, kNoFix, kNeverAllowProxy, std::string_view("to allow it, add "),
        std::string_view("connect by an allowed name, or add ")}) {
    if (words.starts_with(opening)) return Cell::prose(opening, words.substr(opening.size()));
  }
  return words;
}

std::string Fixes::rules(size_t most_bytes) const {
  std::string text;
  for (const std::string& rule : rules_) {
    if (text.size() + rule.size() > most_bytes) return text + "\n# And more; --json has all.\n";
    text += (text.empty() ? "" : "\n") + rule;
  }
  return text;
}

}  // namespace ng
