#include "formats/private_flag.h"

#include "common/error.h"
#include "common/text.h"
#include "formats/syntax.h"
#include "formats/validate.h"
#include "formats/writer.h"

namespace ng {
namespace {

constexpr std::string_view kPrivateOrigin = "--private";

Rule parse_private(std::string_view text) {
  const size_t equals = text.find('=');
  if (equals == std::string_view::npos) {
    throw Error("\"{}\" has no range; write TARGET=CIDR, like db.example.com:5432=10.0.0.0/8", printable(text));
  }
  Rule rule{.targets = {parse_target(text.substr(0, equals), Ports::all())}, .origin = std::string(kPrivateOrigin)};
  const Target& target = rule.targets.front();
  validate_not_loopback(target);
  if (target.kind == Target::Kind::kAddresses) {
    throw Error("{0} is an address, and needs no range; write --allow {0}", target.text());
  }
  for (const std::string_view range : split(text.substr(equals + 1), ',')) {
    validate_reachable(rule.private_ranges.emplace_back(Prefix::parse(trim(range))));
  }
  return rule;
}

// The ports on which some rule allows some name of the target. A rule of ours there could be the more specific, and so
// lift that rule's conditions.
Ports ruled_ports(const Policy& policy, const Target& target) {
  Ports ports;
  for (const Rule& rule : policy.rules) {
    for (const Target& other : rule.targets) {
      if (share_a_name(other, target)) ports = ports | other.ports;
    }
  }
  return ports;
}

}  // namespace

void add_private_flags(const PolicySource& source, Policy& policy) {
  if (source.privates.size() > bound::kPrivateFlags) {
    throw Error("it can be given {} times; put the rest in the policy, under `private`", bound::kPrivateFlags);
  }
  std::vector<std::string> candidates;
  for (const std::string& text : source.privates) {
    candidates.push_back(policy.private_names.emplace_back(parse_private(text)).targets.front().text());
  }
  Rule own{.origin = std::string(kPrivateOrigin)};
  for (const std::string& text : source.private_allows.value_or(candidates)) {
    Target target = parse_target(text);
    const Ports ruled = ruled_ports(policy, target);
    target.ports = target.ports - ruled;
    if (target.ports_written ? !target.ports.empty() : ruled.empty()) own.targets.push_back(std::move(target));
  }
  if (!own.targets.empty()) policy.rules.push_back(std::move(own));
}

std::vector<std::string> allowed_by_private(const Policy& policy) {
  std::vector<std::string> texts;
  if (policy.rules.empty() || policy.rules.back().origin != kPrivateOrigin) return texts;
  for (const Target& target : policy.rules.back().targets)
    texts.push_back(target.host_text() + ":" + target.ports.text());
  return texts;
}

std::string private_rule_text(const Policy& policy, std::string_view target, const std::string& phase) {
  const Target learned = parse_target(target);
  std::string text;
  for (const Rule& rule : policy.private_names) {
    const Ports ports = rule.targets.front().ports & learned.ports;
    if (ports.empty() || !rule.targets.front().covers(learned.name)) continue;
    std::vector<Item> ranges;
    for (const Prefix& range : rule.private_ranges) ranges.push_back({range.text()});
    text += "\n[[rule]]\n";
    if (!phase.empty()) text += toml_list("phases", {{phase}});
    text += toml_list("allow", {{learned.name.text() + ":" + ports.text()}}) + toml_list("private", ranges);
  }
  return text;
}

}  // namespace ng
