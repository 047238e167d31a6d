#include "policies/remedy.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <fmt/format.h>

#include <algorithm>

#include "common/text.h"

namespace ng {
namespace {

void add_new(auto& items, const auto& more) {
  for (const auto& item : more) {
    if (std::ranges::find(items, item) == items.end()) items.push_back(item);
  }
}

Rule bare_rule(const Matcher& matcher, const Name& name, Port port) {
  Rule rule{.targets = {{.name = name, .ports = Ports(port), .ports_written = true}}};
  if (!matcher.phase().empty()) rule.phases = {matcher.phase()};
  return rule;
}

void inherit_reach(Rule& heir, const Rule& from) {
  add_new(heir.private_ranges, from.private_ranges);
  if (from.max_upload) heir.max_upload = std::min(heir.max_upload.value_or(kUnlimited), *from.max_upload);
}

void inherit_requests(Rule& heir, const Rule& from) {
  const auto inherit = [&](auto Rule::* key) {
    if (from.*key) add_new(heir.*key ? *(heir.*key) : (heir.*key).emplace(), *(from.*key));
  };
  inherit(&Rule::requests);
  inherit(&Rule::git_fetch);
  inherit(&Rule::git_push);
  inherit(&Rule::graphql_mutations);
}

std::string phase_that_allows(const Matcher& matcher, const Name& name, std::optional<Port> port) {
  for (const Rule& rule : matcher.policy().rules) {
    const auto covers = [&](const Target& each) { return each.covers(name) && (!port || each.ports.contains(*port)); };
    if (!matcher.in_force(rule) && std::ranges::any_of(rule.targets, covers)) return rule.phases.front();
  }
  return "";
}

Remedy for_request(const Event& event, const Matcher& matcher, const Name& name) {
  const auto pattern = pattern_for(event.method, event.path);
  if (!pattern) return {.words = "no pattern matches this request alone, so add a wider one to `requests` by hand"};
  const std::string text = text_of(*pattern);
  const char* narrower = event.method != "POST"                ? ""
                         : text.ends_with("/git-receive-pack") ? " (for any ref; `git_push` allows only some)"
                         : text.ends_with("/graphql")          ? " (`graphql_mutations` can limit what it writes)"
                                                               : "";
  return {.rule = rule_for_requests(matcher, name, *event.port, {*pattern}),
          .words = fmt::format("add \"{}\" to `requests`{}", text, narrower)};
}

// A log's entry may have been cut off, or had bytes escaped. Neither passes for a name.
Remedy for_entry(const Event& event, const Matcher& matcher, const Name& name) {
  const std::string& entry = event.entry;
  const size_t colon = entry.find(':');
  const std::string repository = entry.substr(0, colon);
  const std::string ref = colon == std::string::npos ? "" : entry.substr(colon + 1);
  const bool named = is_repository_name(repository) && !repository.ends_with(".git");
  const auto pattern = pattern_for(event.method, event.path);
  Rule more;
  std::string_view key = "git_push";
  if (event.reason == Reason::kFetchNotAllowed) {
    key = "git_fetch";
    if (named && entry == repository) more.git_fetch = {GitPattern{entry}};
  } else if (event.reason == Reason::kMutationNotAllowed) {
    key = "graphql_mutations";
    if (is_mutation_name(entry) && pattern) more = {.requests = {{*pattern}}, .graphql_mutations = {{entry}}};
  } else if (named && ref.empty()) {
    return {.words = fmt::format("to allow it, add {} to `git_push`", json_string(repository + ":refs/heads/BRANCH"))};
  } else if (named && is_ref_name(ref)) {
    more.git_push = {PushPattern{{repository}, {ref}}};
  }
  if (!more.limits_requests()) return {.words = fmt::format("to allow it, add it to `{}` by hand", key)};
  Rule rule = rule_for_requests(matcher, name, *event.port, {});
  if (rule.requests->empty()) rule.requests.reset();
  inherit_requests(rule, more);
  return {.rule = std::move(rule), .words = fmt::format("add {} to `{}`", json_string(entry), key)};
}

// A new port of a known host keeps the conditions of its other ports, as far as they can hold there.
Remedy for_port(const Event& event, const Matcher& matcher, const Name& name) {
  const Port port = *event.port;
  if (port == Port{443, Protocol::kUdp}) {
    if (matcher.refuses_foreign_credentials(name, {443}) || matcher.judge(name, {443}).limits_requests()) {
      return {.words = std::string(kUseTcp)};
    }
  }
  const Verdict verdict = matcher.judge(name, port);
  const bool is_web = Ports::web().contains(port) || event.layer == Layer::kTls || event.layer == Layer::kHttp;
  Rule rule = bare_rule(matcher, name, port);
  for (const Match& match : verdict.matches) {
    if (!match.rule) continue;
    inherit_reach(rule, *match.rule);
    if (is_web) inherit_requests(rule, *match.rule);
  }
  const std::string warning = verdict.limits_requests() && !is_web ? "`requests` do not bind on that port" : "";
  if (!rule.limits_requests() && !rule.max_upload && rule.private_ranges.empty()) {
    return {.target = target_of(event), .words = warning};
  }
  return {.rule = std::move(rule), .words = warning.empty() ? "open the port" : "open the port (" + warning + ")"};
}

}  // namespace

bool is_for_web_proxy(const Event& event, std::span<const WebProxy> known) {
  return event.method == "CONNECT" || std::ranges::any_of(known, [&](const WebProxy& proxy) {
           if (event.port && *event.port != Port{proxy.port}) return false;
           if (!proxy.address) return event.name == proxy.name.text();
           return event.address == proxy.address && (event.port || event.reason == Reason::kPrivateAddress);
         });
}

Remedy remedy_for(const Event& event, const Matcher& matcher) {
  if (event.web_proxy) return {.words = std::string(kNeverAllowProxy)};
  if (event.name.empty()) return {.target = target_of(event)};
  const auto name = Name::parse(event.name);
  // What ends in a number would be read as an address.
  if (!name || name->text().find_first_not_of("0123456789", name->text().rfind('.') + 1) == std::string::npos)
    return {};
  if (event.port && !event.entry.empty()) return for_entry(event, matcher, *name);
  if (event.port && !event.method.empty()) return for_request(event, matcher, *name);
  if (event.reason == Reason::kRequestNotAllowed) return {};
  if (std::string phase = phase_that_allows(matcher, *name, event.port); !phase.empty()) return {std::move(phase)};
  if (event.port) return for_port(event, matcher, *name);
  if (!event.detail.empty()) return {};  // it is no ordinary host, and the detail says what to do
  const auto is_denied = [&](uint16_t port) { return matcher.judge(*name, {port}).reason == Reason::kDenied; };
  if (is_denied(80) && is_denied(443)) return {.words = "`deny` covers its ports 80 and 443, so allow it on another"};
  return {.target = name->text()};
}

std::string target_of(const Event& event) {
  std::string target = event.name;
  if (target.empty() && event.address) {
    const bool brackets = event.port && event.address->family() == Family::kV6;
    target = brackets ? "[" + event.address->text() + "]" : event.address->text();
  }
  return event.port ? target + ":" + Ports(*event.port).text() : target;
}

std::optional<RequestPattern> pattern_for(std::string_view method, std::string_view path) {
  if (method.empty() || method.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ-") != std::string_view::npos) return {};
  // printable() wrote bytes as \xNN, and ended with dots what it cut off, which was never before 256 bytes.
  if (path.size() > 256 && path.ends_with("...")) return {};
  const auto parsed = RequestPath::parse(absl::StrReplaceAll(std::string(path), {{"\\x", "%"}}));
  if (!parsed || parsed->segments().size() > bound::kPatternSegments) return {};
  // A pattern has no way to spell a star that means itself.
  const auto has_star = [](const std::string& segment) { return segment.find('*') != std::string::npos; };
  if (std::ranges::any_of(parsed->segments(), has_star)) return {};
  return RequestPattern(std::string(method), parsed->segments());
}

Rule rule_for_requests(const Matcher& matcher, const Name& name, Port port, std::vector<RequestPattern> patterns) {
  Rule rule = bare_rule(matcher, name, port);
  std::vector<RequestPattern>& requests = rule.requests.emplace();
  const Verdict verdict = matcher.judge(name, port);
  for (const auto& [target, old] : verdict.matches) {
    if (!old) continue;
    if (verdict.allowed() && old->verify > Verify::kAddress) rule.verify = verdict.verify;
    if (verdict.allowed() && target->kind == Target::Kind::kName) continue;  // it goes on counting
    inherit_reach(rule, *old);
    if (verdict.allowed()) inherit_requests(rule, *old);
  }
  std::ranges::move(patterns, std::back_inserter(requests));
  return rule;
}

std::string toml_of(const Rule& rule, std::string_view indent) {
  std::string out = fmt::format("{}[[rule]]\n", indent);
  const auto list = [&](std::string_view key, const auto& items, auto text, bool even_empty = false) {
    const auto quote = [&](std::string* into, const auto& item) { *into += json_string(std::invoke(text, item)); };
    if (!items.empty() || even_empty)
      out += fmt::format("{}{} = [{}]\n", indent, key, absl::StrJoin(items, ", ", quote));
  };
  list("allow", rule.targets, &Target::text);
  list("phases", rule.phases, std::identity());
  list("private", rule.private_ranges, &Prefix::text);
  list("records", rule.records, [](RecordType type) { return text_of(type); });
  if (rule.verify && rule.verify != Verify::kEither) {
    const auto word = rule.verify == Verify::kSni ? "sni" : rule.verify == Verify::kHost ? "host" : "address";
    out += fmt::format("{}verify = \"{}\"\n", indent, word);
  }
  if (rule.requests) list("requests", *rule.requests, [](const RequestPattern& pattern) { return text_of(pattern); });
  if (rule.git_fetch) list("git_fetch", *rule.git_fetch, &GitPattern::text, true);
  if (rule.git_push) list("git_push", *rule.git_push, [](const PushPattern& each) { return text_of(each); }, true);
  if (rule.graphql_mutations) list("graphql_mutations", *rule.graphql_mutations, std::identity(), true);
  if (rule.max_upload) out += fmt::format("{}max_upload = {}\n", indent, *rule.max_upload);
  return out;
}

std::string_view text_of(RecordType type) {
  return type == RecordType::kSrv ? "SRV" : type == RecordType::kTxt ? "TXT" : "MX";
}

}  // namespace ng
