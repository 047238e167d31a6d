#include "review/regions.h"

#include <algorithm>
#include <map>

#include "common/error.h"

namespace ng {
namespace {

using Entries = std::vector<Region::Entry>;

class Partition {
 public:
  explicit Partition(const std::vector<const Policy*>& policies) {
    for (const Policy* policy : policies) {
      for (const Rule& rule : policy->rules) {
        for (const Target& target : rule.targets) group_of(target).entries.push_back({policy, &target, &rule});
      }
      for (const Target& target : policy->deny) group_of(target).entries.push_back({policy, &target, nullptr});
      for (const Secret& secret : policy->secrets) {
        for (const Target& host : secret.hosts) group_of(host).secret_hosts.push_back(&host);
      }
    }
  }

  void walk(const std::function<void(const Region&)>& visit) {
    for (const auto& [text, group] : names_) {
      const Target& host = *group.host;
      const auto name = host.kind == Target::Kind::kName ? host.name : unlisted_below(host.name);
      if (name) visit(complete({.host = host, .name = *name}, groups_over(*name)));
    }
    std::set<const Group*> seen;
    for (const auto& [prefix, group] : ranges_) {
      for (const auto& address : {std::optional(prefix.first()), prefix.last().next()}) {
        const Groups over = address ? groups_over(*address) : Groups();
        if (over.empty() || !seen.insert(over[0]).second) continue;
        visit(complete({.host = *over[0]->host, .address = *address}, over));
      }
    }
  }

 private:
  struct Group {
    const Target* host = nullptr;
    Entries entries;
    std::vector<const Target*> secret_hosts;
  };
  using Groups = std::vector<const Group*>;

  static std::string key_of(const Target& target) {
    return target.kind == Target::Kind::kAnyName ? "*" : target.host_text();
  }

  Group& group_of(const Target& target) {
    const bool range = target.kind == Target::Kind::kAddresses;
    if (range) lengths_.insert(target.prefix.length());
    Group& group = range ? ranges_[target.prefix] : names_[key_of(target)];
    group.host = &target;
    return group;
  }

  // Tries the labels in order of length, as the parent may leave room for only a short one.
  std::optional<Name> unlisted_below(const Name& parent) const {
    constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyz0123456789-_";
    for (size_t count = 1;; ++count) {
      std::string text;
      for (size_t rest = count; rest > 0; rest = (rest - 1) / kLetters.size()) {
        text += kLetters[(rest - 1) % kLetters.size()];
      }
      if (!parent.empty()) text += "." + parent.text();
      if (!names_.contains(text)) return Name::parse(text);
    }
  }

  Groups groups_over(const Name& name) const {
    Groups groups;
    const auto add = [&](const std::string& key) {
      if (const auto found = names_.find(key); found != names_.end()) groups.push_back(&found->second);
    };
    const std::string& text = name.text();
    add(text);
    for (size_t dot = text.find('.'); dot != text.npos; dot = text.find('.', dot + 1)) add("*" + text.substr(dot));
    add("*");
    return groups;
  }

  Groups groups_over(const Address& address) const {
    Groups groups;
    for (const int length : lengths_) {
      const auto found = length <= address.bits() ? ranges_.find(Prefix(address, length)) : ranges_.end();
      if (found != ranges_.end()) groups.push_back(&found->second);
    }
    return groups;
  }

  Region complete(Region region, const Groups& groups) {
    std::vector<int> cuts{80, 81, 443, 444};  // the default of `verify` changes there
    Ports covered;
    const auto cut_at = [&](const Ports& ports) {
      for (const Ports::Range& range : ports.ranges()) cuts.insert(cuts.end(), {range.first, range.last + 1});
    };
    for (const Group* group : groups) {
      for (const Target* host : group->secret_hosts) cut_at(host->ports);
      for (const Region::Entry& entry : group->entries) {
        region.covering.push_back(entry);
        cut_at(entry.target->ports);
        covered = covered | entry.target->ports;
        spend(covered.ranges().size());
      }
    }
    std::ranges::sort(cuts);
    for (const Ports::Range& range : covered.ranges()) {
      for (int first = range.first; first <= range.last;) {
        const int next = *std::ranges::upper_bound(cuts, first);
        region.slices.push_back({range.protocol, static_cast<uint16_t>(first), static_cast<uint16_t>(next - 1)});
        first = next;
      }
    }
    spend((region.slices.size() + region.covering.size()) * region.covering.size());
    return region;
  }

  void spend(size_t steps) {
    if ((steps_ += steps) <= bound::kReviewSteps) return;
    throw Error("too many targets overlap for the policy to be analysed; write each host once, with all its ports");
  }

  std::map<std::string, Group> names_;
  std::map<Prefix, Group> ranges_;
  std::set<int, std::greater<>> lengths_;
  size_t steps_ = 0;
};

}  // namespace

const Target* Region::denial(const Policy& policy, Port port) const {
  for (const Entry& entry : covering) {
    if (entry.policy == &policy && !entry.rule && entry.target->ports.contains(port)) return entry.target;
  }
  return nullptr;
}

void for_each_region(const std::vector<const Policy*>& policies, const std::function<void(const Region&)>& visit) {
  Partition(policies).walk(visit);
}

std::set<std::string> phases_of(const std::vector<const Policy*>& policies) {
  std::set<std::string> phases{""};
  for (const Policy* policy : policies) {
    for (const Rule& rule : policy->rules) phases.insert(rule.phases.begin(), rule.phases.end());
  }
  return phases;
}

std::string place_of(const Policy& policy, const Target& target, const Rule* rule) {
  if (target.line == 0) return rule ? rule->origin : "--secret";
  const std::string line = fmt::format("{}:{}", policy.path, target.line);
  return rule && rule->from_preset() ? fmt::format("{} ({})", rule->origin, line) : line;
}

bool is_limited(const Verdict& verdict) {
  return std::ranges::any_of(verdict.matches,
                             [](const Match& match) { return match.rule && match.rule->limits_requests(); });
}

std::vector<const RequestPattern*> patterns_of(const Verdict& verdict) {
  std::vector<const RequestPattern*> patterns;
  for (const Match& match : verdict.matches) {
    if (!match.rule || !match.rule->requests) continue;
    for (const RequestPattern& pattern : *match.rule->requests) patterns.push_back(&pattern);
  }
  return patterns;
}

std::string_view text_of(Verify verify) {
  constexpr std::array<std::string_view, 4> kWords{"address", "sni or host", "host", "sni"};
  return kWords.at(static_cast<size_t>(verify));
}

}  // namespace ng
