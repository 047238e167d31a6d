#include "review/lint.h"

#include <algorithm>
#include <map>

#include "common/error.h"
#include "formats/syntax.h"
#include "review/around_push.h"
#include "review/known_hosts.h"
#include "review/regions.h"
#include "review/request_kinds.h"

namespace ng {
namespace {

using Kind = Target::Kind;

constexpr int kWideV4 = 16;  // shorter prefixes are wide
constexpr int kWideV6 = 48;

bool is_wide(const Prefix& range) {
  return range.length() < (range.first().family() == Family::kV4 ? kWideV4 : kWideV6);
}

bool same_conditions(const Rule& a, const Rule& b) {
  const auto conditions = [](const Rule& rule) {
    return std::tie(rule.private_ranges, rule.records, rule.verify, rule.requests, rule.git_fetch, rule.git_push,
                    rule.graphql_mutations);
  };
  return conditions(a) == conditions(b) && (&a == &b || (!a.max_upload && !b.max_upload));
}

bool lifts_limit(const RequestPattern& pattern) {
  static const RequestPattern kEverything = parse_pattern("* /**");
  return pattern.covers(kEverything);
}

bool narrows_requests(const Verdict& verdict) {
  return is_limited(verdict) &&
         std::ranges::none_of(patterns_of(verdict), [](const auto* each) { return lifts_limit(*each); });
}

// The key by which a rule keeps some request from its hosts. Empty if it has none.
std::string_view narrowing_key(const Rule& rule) {
  if (rule.requests && std::ranges::none_of(*rule.requests, lifts_limit)) return "requests";
  return rule.git_push ? "git_push" : rule.git_fetch ? "git_fetch" : rule.graphql_mutations ? "graphql_mutations" : "";
}

std::string cite(const Target& target) { return fmt::format("{} (line {})", target.text(), target.line); }

class Linter {
 public:
  explicit Linter(const Policy& policy) : policy_(policy) {}

  std::vector<Warning> run() && {
    for (const Rule& rule : policy_.rules) check_breadth(rule);
    for (const std::string& phase : phases_of({&policy_})) check_phase(Matcher(policy_, phase));
    return {warnings_.begin(), warnings_.end()};
  }

 private:
  // A flow that some entry allows.
  struct Opening {
    const Target* target;
    Ports ports;
  };

  template <typename... Args>
  void warn(const Target& target, const char* code, fmt::format_string<Args...> format, Args&&... args) {
    warnings_.insert({target.line, code, target.text() + " " + fmt::format(format, std::forward<Args>(args)...)});
  }

  void check_breadth(const Rule& rule) {
    for (const Target& target : rule.targets) {
      if (target.kind == Kind::kWildcard && is_shared_domain(target.name)) {
        warn(target, "shared_domain",
             "covers a public suffix or shared domain, where anyone can get a name; list the names that you use");
      }
      if (target.kind == Kind::kAddresses && is_wide(target.prefix)) {
        warn(target, "wide_range",
             "is a wide range, reachable with no check of a name; allow names, or a smaller range");
      }
      if (target.kind == Kind::kAnyName && !rule.private_ranges.empty()) {
        warn(target, "wide_range", "with `private` lets anyone's name point into your network; list the names");
      }
    }
    const auto is_open_ended = [](const Target& each) {
      return each.kind == Kind::kAnyName || (each.kind == Kind::kWildcard && is_shared_domain(each.name));
    };
    if (const auto open = std::ranges::find_if(rule.targets, is_open_ended);
        open != rule.targets.end() && !rule.records.empty()) {
      warn(*open, "wide_records", "with `records` lets anyone send data in by DNS, past `requests`; list the names");
    }
    if (!rule.records.empty() &&
        std::ranges::all_of(rule.targets, [](const Target& each) { return each.kind == Kind::kAddresses; })) {
      warn(rule.targets[0], "shadowed", "is never looked up, so `records` has no effect; remove it");
    }
    for (const Prefix& range : rule.private_ranges) {
      if (!is_wide(range)) continue;
      warn(rule.targets[0], "wide_range", "may resolve anywhere in {}; write a smaller range in `private`",
           range.text());
    }
  }

  void check_phase(const Matcher& matcher) {
    guarded_.clear();
    blind_.clear();
    audited_.clear();
    std::set<const Target*> used;
    for_each_region({&matcher.policy()}, [&](const Region& region) {
      check_repeats(matcher, region);
      for (const Ports::Range& slice : region.slices) {
        const Port port = first_port(slice);
        const Verdict verdict = region.is_named() ? matcher.judge(region.name, port)
                                                  : matcher.judge(region.address, port, AddressClass::kPublic);
        if (!verdict.allowed()) continue;
        for (const Region::Entry& entry : region.covering) {
          if (entry.target->ports.contains(port)) used.insert(entry.target);
        }
        check_flow(matcher, region, slice, verdict);
      }
    });
    for (const Rule& rule : matcher.policy().rules) {
      for (const Target& target : rule.targets) {
        if (!matcher.in_force(rule) || used.contains(&target) || rule.from_preset()) continue;
        warn(target, "shadowed", "has no effect, since `deny` covers all of it; remove one of the two");
      }
    }
    check_known_hosts(matcher);
    check_ways_round();
    check_secrets(matcher);
    if (matcher.phase().empty()) check_quiet(matcher);
  }

  // An entry adds nothing if another includes it, and no entry around it has other conditions.
  void check_repeats(const Matcher& matcher, const Region& region) {
    const std::string host = region.host.host_text();
    for (const Region::Entry& entry : region.covering) {
      if (entry.target->host_text() != host) break;
      if (entry.rule && !matcher.in_force(*entry.rule)) continue;
      const Target* wider = nullptr;
      for (const Region::Entry& other : region.covering) {
        if (&other == &entry || !other.rule != !entry.rule || (other.target->ports & entry.target->ports).empty())
          continue;
        if (entry.rule && !same_conditions(*entry.rule, *other.rule)) {
          wider = nullptr;
          break;
        }
        const bool equal = other.target->ports == entry.target->ports && other.target->host_text() == host;
        const bool same_phases = !entry.rule || other.rule->phases == entry.rule->phases;
        if (!same_phases && !other.rule->phases.empty()) continue;
        const bool opens_private = region.host.kind == Kind::kAddresses && entry.rule &&
                                   is_wholly_private(entry.target->prefix) && !is_wholly_private(other.target->prefix);
        const bool later = &other > &entry && !(other.rule && other.rule->from_preset());
        if (wider || opens_private || (equal && same_phases && later)) continue;
        if ((entry.target->ports - other.target->ports).empty()) wider = other.target;
      }
      if (!wider || (entry.rule && entry.rule->from_preset())) continue;
      warn(*entry.target, wider->host_text() == host ? "duplicate" : "shadowed",
           "adds nothing to {}; remove one of the two", cite(*wider));
    }
  }

  void check_flow(const Matcher& matcher, const Region& region, const Ports::Range& slice, const Verdict& verdict) {
    const Port port = first_port(slice);
    const Target& target = *verdict.matches[0].target;
    const bool narrowed = narrows_requests(verdict);
    const auto secrets = region.is_named() ? matcher.secrets_for(region.name, port) : std::vector<const Secret*>();
    if (ports_of(slice).contains({853}) && slice.first == slice.last) {
      warn(target, "dns_service", "opens the port of encrypted DNS, which carries lookups past the gate; remove it");
    }
    if (port.protocol == Protocol::kUdp) return;
    const std::string domain = region.is_named() ? registered_domain(region.name) : "";
    const bool has_secret = !std::ranges::all_of(secrets, &Secret::foreign_credentials);
    const bool keyed = is_keyed(verdict, RequestKind::kPush) || is_keyed(verdict, RequestKind::kGraphql);
    if (is_keyed(verdict, RequestKind::kPush)) check_git(matcher, region, verdict);
    if (narrowed || keyed || has_secret) guarded_.push_back({domain, {&target, ports_of(slice)}});
    if (!narrowed && !keyed && secrets.empty()) {
      // Whoever picks the name, or need not show one, can reach any server.
      const bool anywhere =
          target.kind == Kind::kAnyName || (target.kind == Kind::kAddresses && !is_wholly_private(target.prefix));
      if (anywhere || (region.is_named() && verdict.verify != Verify::kHost)) {
        blind_[anywhere ? "" : domain].push_back({&target, ports_of(slice)});
      }
    }
    if (!narrowed && target.kind == Kind::kAnyName) {
      warn(target, "any_name", R"(lets any data go to anyone; add requests = ["GET /**"] and a max_upload)");
    }
    for (const Region::Entry& entry : region.covering) {
      if (!entry.rule || !matcher.in_force(*entry.rule)) continue;
      if (const std::string_view key = narrowing_key(*entry.rule); !key.empty()) {
        // A host that is named beside any_public_name is a deliberate exception.
        if (narrowed || entry.target->kind == Kind::kAnyName || (keyed && key != "requests")) continue;
        warn(target, "way_round", "reaches {0} without the `{1}` of {2}; give it `{1}` too, or deny it",
             region.host.host_text(), key, cite(*entry.target));
      } else if (narrowed && same_conditions(*entry.rule, Rule()) &&
                 std::ranges::count(verdict.matches, entry.target, &Match::target) != 0) {
        warn(*entry.target, "narrowed",
             R"(is limited by another rule's `{}` for the same host; remove it, or give it requests = ["* /**"] to {})",
             verdict.has(&Rule::requests)   ? "requests"
             : verdict.has(&Rule::git_push) ? "git_push"
                                            : "git_fetch",
             keyed ? "allow all other kinds of request" : "lift the limit");
      }
    }
  }

  void check_git(const Matcher& matcher, const Region& region, const Verdict& verdict) {
    const auto guard = std::ranges::find_if(
        verdict.matches, [](const Match& each) { return each.rule->git_push || each.rule->git_fetch; });
    if (audited_.insert(region.name).second) {
      for (Warning& each : ways_around_push(matcher, region.name, *guard->target)) warnings_.insert(std::move(each));
    }
    const bool fetches_all = verdict.lists_fetch("any/repository");
    for (const auto& [target, rule] : verdict.matches) {
      if (!rule->requests) continue;
      for (const RequestPattern& pattern : *rule->requests) {
        const std::string last = pattern.segments().empty() ? "" : pattern.segments().back();
        const bool is_fetch = last == "git-upload-pack" && is_keyed(verdict, RequestKind::kFetch) && !fetches_all;
        if (!is_fetch && last != "git-receive-pack") continue;
        warn(*target, "narrowed",
             R"({}allows nothing by "{}", since only `{}` has a say there; list the repositories in that)",
             rule->from_preset() ? "of the " + rule->origin + " " : "", text_of(pattern),
             is_fetch ? "git_fetch" : "git_push");
      }
    }
  }

  // Inside TLS that is only relayed, a client can send the Host of any site that the same server has.
  void check_ways_round() {
    for (const auto& [domain, guard] : guarded_) {
      if (guard.target->kind == Kind::kAnyName) continue;
      for (const std::string& key : {domain, std::string()}) {
        const auto& openings = blind_[key];
        const auto meets = [&ports = guard.ports](const Opening& each) { return !(each.ports & ports).empty(); };
        const auto found = std::ranges::find_if(openings, meets);
        if (found == openings.end()) continue;
        warn(*found->target, "way_round",
             "is not inspected and may reach the same server as {}, which gets round its `requests` or secret; give it "
             "`requests` too",
             cite(*guard.target));
      }
    }
  }

  void check_known_hosts(const Matcher& matcher) {
    for (const Rule& rule : matcher.policy().rules) {
      if (!matcher.in_force(rule) || rule.from_preset()) continue;
      for (const Target& target : rule.targets) {
        if (target.kind == Kind::kAnyName) continue;
        for (const KnownHost& known : known_hosts()) check_known_host(matcher, target, known);
        if (target.name.text().starts_with("registry.") && target.kind == Kind::kName) {
          check_known_host(matcher, target, {target, KnownHost::Risk::kUploads});
        }
      }
    }
  }

  void check_known_host(const Matcher& matcher, const Target& target, const KnownHost& known) {
    const Target& host = known.target;
    if ((host.kind == Kind::kAddresses) != (target.kind == Kind::kAddresses)) return;
    const Port port = target.ports.contains({443}) ? Port{443} : first_port(target.ports.ranges()[0]);
    std::optional<Name> name;
    if (host.kind == Kind::kAddresses) {
      if (!target.prefix.contains(host.prefix)) return;
    } else if (host.kind == Kind::kName) {
      if (!target.covers(host.name)) return;
      name = host.name;
    } else if (target.kind == Kind::kName) {
      if (!host.covers(target.name)) return;
      name = target.name;
    } else {
      if (!target.covers(host.name) && target.name != host.name) return;
      name = Name::parse("a." + host.name.text());
    }
    const Verdict verdict =
        name ? matcher.judge(*name, port) : matcher.judge(host.prefix.first(), port, AddressClass::kPublic);
    if (!verdict.allowed()) return;
    const std::string which =
        target.host_text() == host.host_text() ? "" : fmt::format("reaches {}, which ", host.host_text());
    if (known.risk == KnownHost::Risk::kDns) {
      warn(target, "dns_service",
           "{}answers DNS queries, so data can leave in lookups that the gate never sees; remove or deny it", which);
    } else if (narrows_requests(verdict)) {
      return;
    } else if (known.risk == KnownHost::Risk::kAnyContent) {
      warn(target, "any_content", "{}serves anyone's content; use a preset, or narrow it with `requests`", which);
    } else if (!matcher.refuses_foreign_credentials(*name, port)) {
      warn(target, "uploads", "{}takes uploads from anyone with an account; use a preset, `requests` or a secret",
           which);
    }
  }

  // An entry for a host with `requests`, or for a wildcard around allowed names, still has blocks to keep quiet.
  void check_quiet(const Matcher& matcher) {
    std::set<std::string> seen;
    for (const Target& target : policy_.quiet) {
      if (!seen.insert(target.host_text() + ":" + target.ports.text()).second) {
        warn(target, "duplicate", "is in `quiet` twice; remove one of the two");
      }
      const Port port = target.ports.contains({443}) ? Port{443} : first_port(target.ports.ranges()[0]);
      const auto name = target.kind == Kind::kWildcard ? Name::parse("a." + target.name.text()) : target.name;
      const Verdict verdict = target.kind == Kind::kAddresses
                                  ? matcher.judge(target.prefix.first(), port, AddressClass::kPublic)
                                  : matcher.judge(name.value_or(Name()), port);
      if (!verdict.allowed() || verdict.limits_requests()) continue;
      const Target& allowing = *verdict.matches[0].target;
      if (target.kind == Kind::kWildcard ? allowing.kind == Kind::kName : !allowing.prefix.contains(target.prefix))
        continue;
      warn(target, "quiet_allowed", "is allowed by {}, and `quiet` refuses nothing; add it to `deny` too",
           cite(allowing));
    }
  }

  void check_secrets(const Matcher& matcher) {
    for (const Secret& secret : policy_.secrets) {
      for (const Target& host : secret.hosts) {
        if (host.kind == Kind::kWildcard) {
          warn(host, "wide_secret", "sends {} to whoever runs any name below it; list the hosts", secret.name);
        } else if (matcher.wholly_denied(host.name)) {
          warn(host, "shadowed", "is denied, so {} can never be sent there; remove one of the two", secret.name);
        }
      }
    }
  }

  const Policy& policy_;
  std::set<Warning> warnings_;
  // Of the phase at hand, by registered domain: flows whose requests are limited, and flows that nothing looks into.
  std::vector<std::pair<std::string, Opening>> guarded_;
  std::map<std::string, std::vector<Opening>> blind_;
  std::set<Name> audited_;  // git's hosts
};

}  // namespace

std::vector<Warning> lint(const Policy& policy) { return Linter(policy).run(); }

}  // namespace ng
