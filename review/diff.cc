#include "review/diff.h"

#include <algorithm>
#include <map>

#include "common/error.h"
#include "common/text.h"
#include "formats/limit_keys.h"
#include "formats/spelling.h"
#include "formats/syntax.h"
#include "policies/remedy.h"
#include "review/regions.h"
#include "review/request_kinds.h"

namespace ng {
namespace {

// Whether the parts cover all of `whole` between them.
bool ranges_cover(const std::vector<Prefix>& sorted_parts, const Prefix& whole) {
  std::optional<Address> next = whole.first();
  for (const Prefix& part : sorted_parts) {
    if (!part.contains(*next)) continue;
    if (part.last() >= whole.last()) return true;
    next = part.last().next();
  }
  return false;
}

std::vector<Prefix> private_ranges_of(const Verdict& verdict) {
  std::vector<Prefix> ranges;
  for (const Match& match : verdict.matches) std::ranges::copy(match.rule->private_ranges, std::back_inserter(ranges));
  std::ranges::sort(ranges);
  return ranges;
}

// Denied addresses are compared apart from the matcher, whose answer for a region's one address could rest on an
// address embedded in it.
Policy without_denied_addresses(Policy policy) {
  std::erase_if(policy.deny, [](const Target& target) { return target.kind == Target::Kind::kAddresses; });
  return policy;
}

template <typename Entry>
bool is_covered(const Verdict& verdict, std::optional<std::vector<Entry>> Rule::* key, const Entry& entry) {
  const auto covers = [&](const Entry& each) { return each.covers(entry); };
  return std::ranges::any_of(verdict.matches, [&](const Match& match) {
    return match.rule->*key && std::ranges::any_of(*(match.rule->*key), covers);
  });
}

// Whether `requests` have this one for all of the repositories, with or without ".git".
bool lists_below(const Verdict& verdict, const char* method, const GitPattern& repository, std::string_view rest) {
  return std::ranges::any_of(std::array{"", ".git"}, [&](std::string_view ending) {
    if (!ending.empty() && repository.text.ends_with("**")) return false;
    const std::string path = fmt::format("{}{}/{}", repository.text, ending, rest);
    const std::vector<std::string_view> segments = split(path, '/');
    const RequestPattern wanted(method, {segments.begin(), segments.end()});
    return std::ranges::any_of(patterns_of(verdict), [&](const RequestPattern* each) { return each->covers(wanted); });
  });
}

class PhaseComparison {
 public:
  PhaseComparison(const Policy& before, const Policy& after, const std::string& phase)
      : before_(before),
        after_(after),
        old_(without_denied_addresses(before), phase),
        new_(without_denied_addresses(after), phase) {}

  std::vector<Gain> run() && {
    for_each_region({&before_, &after_}, [&](const Region& region) {
      first_of_region_ = gains_.size();
      subject_ = region.host.host_text();
      for (const Ports::Range& slice : region.slices) {
        ports_ = ports_of(slice);
        compare(region, first_port(slice));
      }
    });
    return std::move(gains_);
  }

 private:
  void add(const std::string& what, const Policy& policy, const Match& match) {
    const std::string place = place_of(policy, *match.target, match.rule);
    for (Gain& gain : std::span(gains_).subspan(first_of_region_)) {
      if (gain.what != what || gain.place != place) continue;
      gain.ports = gain.ports | ports_;
      return;
    }
    gains_.push_back({subject_, ports_, new_.phase(), what, place, match.rule ? match.rule->why : ""});
  }

  void compare(const Region& region, Port port) {
    if (region.denial(after_, port)) return;
    const Target* denial = region.denial(before_, port);
    if (denial && !after_.rules.empty()) {
      add(region.is_named() ? "being reached as the CNAME target of an allowed name"
                            : "being reached as the address of an allowed name",
          before_, {denial});
    }
    if (region.is_named()) return compare_name(region.name, port);
    // Either class can be an address's own on some host.
    for (const AddressClass address_class : {AddressClass::kPublic, AddressClass::kPrivate}) {
      const Verdict was = old_.judge(region.address, port, address_class);
      const Verdict now = new_.judge(region.address, port, address_class);
      if (!now.allowed()) continue;
      if (denial || !was.allowed()) return add("connections", after_, now.matches[0]);
      compare_uploads(was, now);
    }
  }

  void compare_name(const Name& name, Port port) {
    const Verdict now = new_.judge(name, port);
    if (!now.allowed()) return;
    const Verdict was = old_.judge(name, port);
    if (!was.allowed() && !is_limited(now)) add("connections", after_, now.matches[0]);
    compare_requests(was, now);
    const std::vector<Prefix> were_private = was.allowed() ? private_ranges_of(was) : std::vector<Prefix>();
    for (const Match& match : now.matches) {
      for (const Prefix& range : match.rule->private_ranges) {
        if (!ranges_cover(were_private, range)) add("private addresses in " + range.text(), after_, match);
      }
    }
    compare_records(name);
    if (port.protocol == Protocol::kTcp) compare_secrets(name, port, was, now);
    if (!was.allowed()) return;
    const bool fewer_forms =
        was.verify == Verify::kAddress || (was.verify == Verify::kEither && now.verify > was.verify);
    if (now.verify != was.verify && !fewer_forms) {
      add(fmt::format("flows verified by {}, not {}", text_of(now.verify), text_of(was.verify)), after_,
          now.matches[0]);
    }
    compare_uploads(was, now);
  }

  // A lookup has no port, so every rule that allows the name counts.
  void compare_records(const Name& name) {
    const Verdict was = old_.judge(name);
    for (const Match& match : new_.judge(name).matches) {
      for (const RecordType type : match.rule->records) {
        const auto had = [&](const Match& old) { return std::ranges::count(old.rule->records, type) != 0; };
        if (was.allowed() && std::ranges::any_of(was.matches, had)) continue;
        add(fmt::format("lookups of {} records", text_of(type)), after_, match);
      }
    }
  }

  void compare_requests(const Verdict& was, const Verdict& now) {
    const auto old_patterns = was.allowed() ? patterns_of(was) : std::vector<const RequestPattern*>();
    if (was.allowed() && !is_limited(was)) return;
    if (was.allowed() && !is_limited(now)) add("any request, uninspected", after_, now.matches[0]);
    for (const Match& match : now.matches) {
      compare_entries(was.allowed() ? was : Verdict(), match);
      if (!match.rule->requests) continue;
      if (was.allowed()) compare_keys(was, now, match);
      std::vector<std::string> added;
      for (const RequestPattern& pattern : *match.rule->requests) {
        const auto covers = [&](const RequestPattern* old) { return old->covers(pattern); };
        if (std::ranges::none_of(old_patterns, covers)) added.push_back(text_of(pattern));
      }
      if (!added.empty()) add("requests " + join(added), after_, match);
    }
  }

  // Where a key is gone, `requests` that were there all along let more through.
  void compare_keys(const Verdict& was, const Verdict& now, const Match& match) {
    for (const auto& [kind, what] : {std::pair(RequestKind::kFetch, "any fetch"),
                                     {RequestKind::kPush, "a push to any ref"},
                                     {RequestKind::kGraphql, "any GraphQL mutation"}}) {
      if (!is_keyed(was, kind) || is_keyed(now, kind)) continue;
      std::vector<std::string> freed;
      for (const RequestPattern& pattern : *match.rule->requests) {
        if (may_match(pattern, kind)) freed.push_back(text_of(pattern));
      }
      if (!freed.empty()) add(fmt::format("{}, by {}", what, join(freed)), after_, match);
    }
  }

  // `was` has no matches unless it allows.
  void compare_entries(const Verdict& was, const Match& match) {
    std::map<std::string, std::vector<std::string>> added;
    // What `requests` allowed of git lacks LFS, as a rule.
    const auto add_git = [&](RequestKind kind, const GitPattern& repository, const std::string& entry) {
      const bool fetch = kind == RequestKind::kFetch;
      if (is_keyed(was, kind) ||
          !lists_below(was, "POST", repository, fetch ? "git-upload-pack" : "git-receive-pack") ||
          !lists_below(was, "GET", repository, "info/refs")) {
        added[fetch ? "fetches from" : "pushes to"].push_back(entry);
      } else if (!lists_below(was, "*", repository, "info/lfs/**")) {
        added[fetch ? "LFS downloads from" : "LFS uploads to"].push_back(repository.text);
      }
    };
    for (const GitPattern& each : match.rule->git_fetch.value_or(std::vector<GitPattern>())) {
      if (!is_covered(was, &Rule::git_fetch, each)) add_git(RequestKind::kFetch, each, text_of(each));
    }
    for (const PushPattern& each : match.rule->git_push.value_or(std::vector<PushPattern>())) {
      if (!is_covered(was, &Rule::git_push, each)) add_git(RequestKind::kPush, each.repository, text_of(each));
    }
    for (const std::string& each : entry_texts(match.rule->graphql_mutations)) {
      if (!was.lists_mutation(each) && !passes_unjudged(was, RequestKind::kGraphql))
        added["the mutations"].push_back(each);
    }
    for (const auto& [what, entries] : added) add(what + " " + join(entries), after_, match);
  }

  // A budget is shared by all that its rule allows. It is kept only if one budget, no larger, still binds all that.
  void compare_uploads(const Verdict& was, const Verdict& now) {
    for (const Match& old : was.matches) {
      if (!old.rule->max_upload) continue;
      std::set<const Rule*> binding;
      for (const Match& match : now.matches) {
        if (match.rule->max_upload.value_or(kUnlimited) <= *old.rule->max_upload) binding.insert(match.rule);
      }
      std::set<const Rule*>& heirs = heirs_.try_emplace(old.rule, binding).first->second;
      std::erase_if(heirs, [&](const Rule* rule) { return !binding.contains(rule); });
      if (heirs.empty()) add("uploads past a budget of " + size_text(*old.rule->max_upload), after_, now.matches[0]);
    }
  }

  void compare_secrets(const Name& name, Port port, const Verdict& was, const Verdict& now) {
    const auto olds = was.allowed() ? old_.secrets_for(name, port) : std::vector<const Secret*>();
    const auto news = new_.secrets_for(name, port);
    const auto namesake = [](const std::vector<const Secret*>& secrets, const Secret* secret) {
      const auto found = std::ranges::find(secrets, secret->name, &Secret::name);
      return found == secrets.end() ? nullptr : *found;
    };
    const auto places = [](const Secret* secret) {
      const auto set = [](const std::vector<std::string>& words) { return std::set(words.begin(), words.end()); };
      return std::array{set(secret->headers), set(secret->query), set(secret->json_fields), set(secret->form_fields)};
    };
    for (const Secret* secret : news) {
      const Secret* old = namesake(olds, secret);
      if (old && places(old) == places(secret)) continue;
      add(fmt::format("the secret {}{}", secret->name, old ? " in other headers or fields" : ""), after_,
          {&secret->hosts[0]});
    }
    for (const Secret* old : olds) {
      const Secret* secret = namesake(news, old);
      if (secret && (old->foreign_credentials || !secret->foreign_credentials)) continue;
      add(old->foreign_credentials ? "requests that are not inspected for " + old->name
                                   : "credentials other than " + old->name,
          after_, now.matches[0]);
    }
  }

  const Policy& before_;
  const Policy& after_;
  const Matcher old_;
  const Matcher new_;
  std::map<const Rule*, std::set<const Rule*>> heirs_;
  std::vector<Gain> gains_;
  size_t first_of_region_ = 0;
  std::string subject_;
  Ports ports_;
};

void compare_settings(const Policy& before, const Policy& after, std::vector<Gain>& all) {
  const auto raised = [&](const char* table, std::string_view key, uint64_t was, uint64_t now, std::string_view unit) {
    if (now <= was) return;
    const std::string value = now == kUnlimited ? "unlimited" : std::to_string(now);
    all.push_back({.subject = table,
                   .what = fmt::format("{} of {}{}, above {}{}", key, value, unit, was, unit),
                   .place = after.path});
  };
  for (const auto& [key, member] : kLimitKeys) raised("[limits]", key, before.limits.*member, after.limits.*member, "");
  raised("[dns]", "max_ttl", before.max_ttl.count(), after.max_ttl.count(), "s");
  raised("[dns]", "grace", before.grace.count(), after.grace.count(), "s");
}

}  // namespace

std::vector<Gain> gains(const Policy& before, const Policy& after) {
  std::vector<Gain> all;
  std::map<std::pair<std::string, std::string>, Ports> without_phase;
  for (const std::string& phase : phases_of({&before, &after})) {
    for (Gain& gain : PhaseComparison(before, after, phase).run()) {
      Ports& said = without_phase[{gain.subject, gain.what}];
      if (phase.empty()) said = said | gain.ports;
      if (!phase.empty()) gain.ports = gain.ports - said;
      if (!gain.ports.empty()) all.push_back(std::move(gain));
    }
  }
  compare_settings(before, after, all);
  return all;
}

std::vector<Gain> silences(const Policy& before, const Policy& after) {
  // As denials, which are compared by hosts and ports just as these must be.
  const Policy was{.deny = before.quiet};
  const Policy now{.deny = after.quiet};
  std::vector<Gain> all;
  for_each_region({&was, &now}, [&](const Region& region) {
    Gain gain{.subject = region.host.host_text(), .what = "blocks are not shown, and fail no run"};
    for (const Ports::Range& slice : region.slices) {
      const Target* entry = region.denial(now, first_port(slice));
      if (!entry || region.denial(was, first_port(slice))) continue;
      gain.ports = gain.ports | ports_of(slice);
      gain.place = place_of(after, *entry, nullptr);
    }
    if (!gain.ports.empty()) all.push_back(std::move(gain));
  });
  return all;
}

}  // namespace ng
