#include "formats/policy_file.h"

#include <algorithm>
#include <set>
#include <span>

#include "common/error.h"
#include "common/text.h"
#include "formats/document.h"
#include "formats/limit_keys.h"
#include "formats/lock/table.h"
#include "formats/preset.h"
#include "formats/private_flag.h"
#include "formats/quantity.h"
#include "formats/spelling.h"
#include "formats/syntax.h"
#include "formats/text_file.h"
#include "formats/validate.h"
#include "io/file.h"
#include "policies/policy.h"

namespace ng {
namespace {

using Keys = std::vector<std::string>;

const Keys& top_keys() {
  static const Keys kKeys{"version", "presets", "allow", "deny", "quiet", "rule", "secret", "dns", "limits"};
  return kKeys;
}

// Letters, digits and the `extra` characters.
bool is_word(std::string_view text, std::string_view extra) {
  const auto fits = [&](unsigned char c) { return std::isalnum(c) || extra.find(static_cast<char>(c)) != extra.npos; };
  return !text.empty() && text.size() <= 128 && std::ranges::all_of(text, fits);
}

class Reader {
 public:
  explicit Reader(const PolicySource& source) : source_(source), file_(source.path.empty() ? "policy" : source.path) {}

  Policy read() && {
    policy_.path = source_.path;
    if (!source_.text.empty()) {
      if (source_.text.size() > bound::kPolicyBytes) {
        throw Error("{} is larger than {}; is it the right file?", file_, size_text(bound::kPolicyBytes));
      }
      std::string text;
      located(file_, [&] { text = decode_text(source_.text); });
      const Node root = parse_toml(text, file_);
      located(file_, [&] { read_top(root); });
    }
    read_flags();
    if (source_.profile) read_profile_rules(*source_.profile);
    line_ = 0;
    located("--private", [&] { add_private_flags(source_, policy_); });
    for (const Secret& secret : policy_.secrets) {
      for (const Target& host : secret.hosts) {
        line_ = host.line;
        located(line_ ? file_ : "--secret", [&] { validate_secret_host(policy_, secret, host); });
      }
    }
    line_ = 0;
    located(file_, [&] { validate_totals(policy_); });
    validate_phase(policy_, source_.phase);
    if (source_.locks) add_locks(policy_, *source_.locks, source_.locked_registries);
    return std::move(policy_);
  }

 private:
  // Puts the place, and the line being read if there is one, before the message of any Error.
  void located(const std::string& place, auto step) {
    try {
      step();
    } catch (const Error& error) {
      throw Error("{}{}: {}", place, line_ ? fmt::format(":{}", line_) : "", error.what());
    }
  }

  void read_profile_rules(const ProfileRules& profile) {
    const std::string policy_file = std::exchange(file_, profile.path);
    const size_t first = policy_.rules.size();
    const auto same = std::ranges::find(policy_.secrets, profile.secret, &Secret::name);
    const auto users = same == policy_.secrets.end() ? std::vector<Target>() : std::exchange(same->hosts, {});
    for (const Node& table : profile.tables) located(file_, [&] { read_top(table); });
    share_secret(profile, users);
    if (profile.is_confined) {
      std::vector<RequestPattern>& own = secret_named(profile.secret).requests.emplace();
      for (const Rule& rule : std::span(policy_.rules).subspan(first)) {
        if (rule.requests) std::ranges::copy(*rule.requests, std::back_inserter(own));
      }
    }
    if (!source_.text.empty()) file_ = policy_file;  // for what is checked last
  }

  // The user's policy may have a secret of the credential's name, for the hosts in `users`.
  void share_secret(const ProfileRules& profile, const std::vector<Target>& users) {
    if (users.empty()) return;
    if (profile.is_login)
      throw Error("{} is the agent's login, which goes only where its profile says; give your secret another name",
                  profile.secret);
    std::vector<Target>& hosts = secret_named(profile.secret).hosts;
    if (std::ranges::find_first_of(hosts, users, {}, &Target::name, &Target::name) == hosts.end()) {
      throw Error(
          "your secret {} is for {}, and the agent would send it to {}; give the agent a key of its own, or add that "
          "host to the secret",
          profile.secret, users.front().text(), hosts.front().text());
    }
    hosts.insert(hosts.begin(), users.begin(), users.end());
  }

  void read_flags() {
    line_ = 0;
    for (const std::string& use : source_.presets) located("--preset", [&] { add_preset(use); });
    for (const std::string& text : source_.allow) {
      located("--allow", [&] {
        policy_.rules.push_back({.targets = {allowed(text)}, .origin = "--allow"});
        validate_not_loopback(policy_.rules.back().targets.front());
      });
    }
    for (const std::string_view text : source_.secrets) {
      located("--secret", [&] {
        const size_t at = text.find('@');
        // The text is not shown: it may be the secret itself, passed by mistake.
        if (at == std::string_view::npos) throw Error("write NAME@HOST, like GITHUB_TOKEN@api.github.com");
        add_secret_host(secret_named(trim(text.substr(0, at))), text.substr(at + 1));
      });
    }
    if (source_.any_public_name) {
      policy_.rules.push_back(
          {.targets = {{.kind = Target::Kind::kAnyName, .ports = Ports::all()}}, .origin = "learn"});
      policy_.limits = {kUnlimited, kUnlimited, kUnlimited, kUnlimited, kUnlimited};
    }
  }

  // Calls visit(key, value) for each member, with the key as it is spelt in `known`.
  void members(const Node& table, std::string_view shape, const Keys& known, auto visit) {
    line_ = table.line;
    if (table.kind != Node::Kind::kTable) throw Error("a table is expected here; write {} and its keys below", shape);
    Keys seen;
    for (const Node& member : table.children) {
      line_ = member.line;
      const std::string key = lower(trim(member.key));
      if (std::ranges::count(known, key) == 0) {
        if (std::ranges::count(top_keys(), key) != 0) {
          throw Error("`{}` does not belong to {}; move it above the first [table] of the file", key, shape);
        }
        throw Error("unknown key \"{}\" in {}; {}", printable(member.key, 64), shape, suggestion(key, known));
      }
      if (std::ranges::count(seen, key) != 0) throw Error("`{}` is written twice, in different case; keep one", key);
      seen.push_back(key);
      visit(key, member);
    }
  }

  // One value stands for a list of one.
  static std::span<const Node> items(const Node& node) {
    return node.kind == Node::Kind::kList ? std::span(node.children) : std::span(&node, 1);
  }

  void strings(const Node& list, auto visit) {
    for (const Node& item : items(list)) {
      line_ = item.line;
      if (item.kind != Node::Kind::kString) {
        throw Error(R"(`{0}` takes strings; write {0} = ["...", "..."])", trim(list.key));
      }
      visit(trim(item.text));
    }
  }

  static std::string_view scalar(const Node& node) {
    if (node.kind > Node::Kind::kBoolean)
      throw Error("`{}` takes one value: a string or a whole number", trim(node.key));
    return trim(node.text);
  }

  static bool boolean(const Node& node) {
    const std::string word = lower(trim(node.text));
    if (word != "true" && word != "false") throw Error("`{}` takes true or false", trim(node.key));
    return word == "true";
  }

  Target target(std::string_view text, const Ports& default_ports) {
    if (++targets_ > bound::kPolicyTargets) {
      throw Error("a policy can hold {} targets; fold some into wildcards or ranges", bound::kPolicyTargets);
    }
    Target parsed = parse_target(text, default_ports);
    parsed.line = line_;
    return parsed;
  }

  Target allowed(std::string_view text) {
    Target parsed = target(text, web_);
    if (parsed.kind != Target::Kind::kAddresses) return parsed;
    validate_not_loopback(parsed);
    validate_reachable(parsed.prefix);
    return parsed;
  }

  void add_preset(std::string_view use) {
    if (++presets_ > bound::kPresetUses) throw Error("a policy can use {} presets; remove some", bound::kPresetUses);
    for (Rule& rule : expand_preset(use)) {
      validate_rule(rule);
      for (Target& each : rule.targets) each.line = line_;
      policy_.rules.push_back(std::move(rule));
    }
  }

  void read_top(const Node& root) {
    // The version comes first: a newer file's keys are not misspellings.
    for (const Node& member : root.children) {
      line_ = member.line;
      if (lower(trim(member.key)) == "version" && trim(member.text) != "1") {
        throw Error("this namegate reads version 1; write version = 1, or upgrade namegate");
      }
    }
    members(root, "the policy", top_keys(), [&](const std::string& key, const Node& value) {
      if (key == "presets") strings(value, [&](std::string_view use) { add_preset(use); });
      if (key == "deny") strings(value, [&](std::string_view text) { policy_.deny.push_back(target(text, all_)); });
      if (key == "quiet") strings(value, [&](std::string_view text) { policy_.quiet.push_back(target(text, all_)); });
      if (key == "dns") read_dns(value);
      if (key == "limits") read_limits(value);
      if (key == "secret") read_secrets(value);
      if (key == "rule") std::ranges::for_each(items(value), [&](const Node& table) { read_rule(table); });
      if (key == "allow") {
        Rule rule{.origin = file_};
        strings(value, [&](std::string_view text) { rule.targets.push_back(allowed(text)); });
        if (!rule.targets.empty()) policy_.rules.push_back(std::move(rule));
      }
    });
  }

  void read_rule(const Node& table) {
    static const Keys kKeys{"allow",  "any_public_name", "why",        "phases",    "private",  "records",
                            "verify", "requests",        "max_upload", "git_fetch", "git_push", "graphql_mutations"};
    Rule rule{.origin = file_};
    members(table, "[[rule]]", kKeys, [&](const std::string& key, const Node& value) {
      if (key == "allow") strings(value, [&](std::string_view text) { rule.targets.push_back(allowed(text)); });
      if (key == "why") rule.why = scalar(value);
      if (key == "phases") rule.phases = read_phases(value);
      if (key == "records") strings(value, [&](std::string_view text) { rule.records.push_back(read_type(text)); });
      if (key == "verify") rule.verify = read_verify(lower(scalar(value)));
      if (key == "requests") rule.requests = read_requests(value);
      if (key == "git_fetch") rule.git_fetch = read_entries(value, parse_repository);
      if (key == "git_push") rule.git_push = read_entries(value, parse_push);
      if (key == "graphql_mutations") rule.graphql_mutations = read_entries(value, parse_mutation);
      if (key == "max_upload") rule.max_upload = parse_size(scalar(value));
      if (key == "private") {
        strings(value, [&](auto text) { validate_reachable(rule.private_ranges.emplace_back(Prefix::parse(text))); });
      }
      if (key == "any_public_name" && boolean(value)) {
        rule.targets.push_back({.kind = Target::Kind::kAnyName, .ports = web_, .line = line_});
      }
    });
    line_ = table.line;
    if (rule.graphql_mutations && !rule.requests) rule.requests = {parse_pattern("POST /graphql")};
    validate_rule(rule);
    if (rule.max_upload) rule.budget = budget_of(rule);
    policy_.rules.push_back(std::move(rule));
  }

  // By what the rule means, and not by where it stands or how it is written, so that an update refills no budget.
  static uint64_t budget_of(const Rule& rule) {
    std::set<std::string> targets;
    for (const Target& target : rule.targets) targets.insert(target.host_text() + ":" + target.ports.text());
    std::string words = std::to_string(*rule.max_upload);
    for (const std::string& target : targets) words.append("\n").append(target);
    return budget_key(words);
  }

  Keys read_phases(const Node& list) {
    Keys phases;
    strings(list, [&](std::string_view phase) {
      if (!is_word(phase, "-_.") || phase != lower(phase)) {
        throw Error("\"{}\" is not a phase; write lower-case letters, digits, - or _", printable(phase));
      }
      phases.emplace_back(phase);
    });
    if (phases.empty()) throw Error("`phases` is empty; name one, or remove the key for a rule that always applies");
    return phases;
  }

  static RecordType read_type(std::string_view text) {
    const std::string word = lower(text);
    if (word == "srv") return RecordType::kSrv;
    if (word == "txt") return RecordType::kTxt;
    if (word == "mx") return RecordType::kMx;
    throw Error("`records` takes SRV, TXT and MX, and not \"{}\"; addresses are always answered", printable(text));
  }

  static Verify read_verify(const std::string& word) {
    if (word == "sni") return Verify::kSni;
    if (word == "host") return Verify::kHost;
    if (word == "address") return Verify::kAddress;
    throw Error("\"{}\" is not a way to verify; {}", printable(word), suggestion(word, {"sni", "host", "address"}));
  }

  std::vector<RequestPattern> read_requests(const Node& list) {
    if (items(list).empty()) throw Error(R"(`requests` is empty; list some, like "GET /**", or remove the rule)");
    if (items(list).size() > bound::kRequestPatterns) {
      throw Error("a rule can hold {} request patterns; fold some with * or **", bound::kRequestPatterns);
    }
    std::vector<RequestPattern> patterns;
    strings(list, [&](std::string_view text) { patterns.push_back(parse_pattern(text)); });
    return patterns;
  }

  // An empty list allows none of its kind.
  template <typename Entry>
  std::vector<Entry> read_entries(const Node& list, Entry (*parse)(std::string_view)) {
    if (items(list).size() > bound::kRequestPatterns) {
      throw Error("`{}` can hold {} entries; move some to another rule", trim(list.key), bound::kRequestPatterns);
    }
    std::vector<Entry> entries;
    strings(list, [&](std::string_view text) { entries.push_back(parse(text)); });
    return entries;
  }

  Secret& secret_named(std::string_view name) {
    if (!is_word(name, "_") || std::isdigit(static_cast<unsigned char>(name[0]))) {
      throw Error("a secret is named after its variable; write letters, digits and _, like GITHUB_TOKEN");
    }
    const auto found = std::ranges::find(policy_.secrets, name, &Secret::name);
    if (found != policy_.secrets.end()) return *found;
    return policy_.secrets.emplace_back(Secret{.name = std::string(name), .line = line_});
  }

  void add_secret_host(Secret& secret, std::string_view text) {
    if (++secret_hosts_ > bound::kSecretHosts) {
      throw Error("a policy's secrets can have {} hosts in all; fold some into wildcards", bound::kSecretHosts);
    }
    secret.hosts.push_back(target(text, all_));
  }

  void read_secrets(const Node& all) {
    static const Keys kKeys{"hosts", "headers", "query", "json_fields", "form_fields", "foreign_credentials"};
    if (all.kind != Node::Kind::kTable) throw Error("a secret is a table; write [secret.NAME] and `hosts` below");
    for (const Node& table : all.children) {
      line_ = table.line;
      Secret& secret = secret_named(trim(table.key));
      members(table, "[secret.NAME]", kKeys, [&](const std::string& key, const Node& value) {
        if (key == "foreign_credentials") {
          secret.foreign_credentials = boolean(value);
          return;
        }
        strings(value, [&](std::string_view text) {
          if (key == "hosts") return add_secret_host(secret, text);
          if (!is_word(text, key == "headers" ? "-_." : "-_.$@:[]")) {
            throw Error("\"{}\" is not a name for `{}`; write the name alone, without a value", printable(text), key);
          }
          if (key == "headers") secret.headers.push_back(lower(text));
          if (key == "query") secret.query.emplace_back(text);
          if (key == "json_fields") secret.json_fields.emplace_back(text);
          if (key == "form_fields") secret.form_fields.emplace_back(text);
        });
      });
      line_ = table.line;
      if (secret.hosts.empty()) throw Error(R"(the secret {} has no host; add hosts = ["..."])", secret.name);
    }
  }

  void read_dns(const Node& table) {
    members(table, "[dns]", {"max_ttl", "grace"}, [&](const std::string& key, const Node& value) {
      (key == "grace" ? policy_.grace : policy_.max_ttl) = parse_duration(scalar(value));
      if (policy_.grace == 0s) throw Error(R"(with no grace, a TTL of 0 could never connect; write "1s" or more)");
    });
  }

  void read_limits(const Node& table) {
    Keys keys;
    for (const LimitKey& limit : kLimitKeys) keys.emplace_back(limit.name);
    members(table, "[limits]", keys, [&](const std::string& key, const Node& value) {
      const std::string word = lower(trim(value.text));
      const auto number = word == "unlimited" ? kUnlimited : parse_number(word).value_or(0);
      if (number == 0 || (number > UINT32_MAX && word != "unlimited")) {
        throw Error(R"(`{}` takes a whole number from 1 to {}, or "unlimited")", key, UINT32_MAX);
      }
      policy_.limits.*std::ranges::find(kLimitKeys, key, &LimitKey::name)->member = number;
    });
  }

  const PolicySource& source_;
  std::string file_;
  const Ports web_ = Ports::web();
  const Ports all_ = Ports::all();
  Policy policy_;
  int line_ = 0;
  size_t targets_ = 0;
  size_t presets_ = 0;
  size_t secret_hosts_ = 0;
};

}  // namespace

PolicySource load_policy_file(const std::string& path) {
  return {.path = path, .text = read_file(path, bound::kPolicyBytes)};
}

Policy read_policy(const PolicySource& source) {
  Policy policy = Reader(source).read();
  policy.terminates_any = source.terminates_any;
  return policy;
}

}  // namespace ng
