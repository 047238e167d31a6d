#include "review/explain.h"

#include <algorithm>

#include "cli/lock_options.h"
#include "cli/policy/commands.h"
#include "cli/policy/explain_deed.h"
#include "cli/policy/output.h"
#include "cli/policy/table.h"
#include "common/error.h"
#include "common/text.h"
#include "formats/configuration.h"
#include "formats/policy_file.h"
#include "formats/proxy_settings.h"
#include "formats/spelling.h"
#include "formats/syntax.h"
#include "formats/text_file.h"
#include "launcher/provision.h"
#include "policies/remedy.h"
#include "review/regions.h"
#include "review/request_kinds.h"

namespace ng {
namespace {

std::vector<std::string> conditions_of(const Rule& rule) {
  std::vector<std::string> conditions;
  if (!rule.phases.empty()) conditions.push_back("phases: " + join(rule.phases));
  for (const Prefix& range : rule.private_ranges) conditions.push_back("private: " + range.text());
  std::vector<std::string> types;
  for (const RecordType type : rule.records) types.emplace_back(text_of(type));
  if (!types.empty()) conditions.push_back("records: " + join(types));
  if (rule.max_upload) conditions.push_back("max_upload: " + size_text(*rule.max_upload));
  const auto add = [&](std::string_view key, const auto& entries) {
    if (entries)
      conditions.push_back(fmt::format("{}: {}", key, entries->empty() ? "none" : join(entry_texts(entries))));
  };
  add("requests", rule.requests);
  add("git_fetch", rule.git_fetch);
  add("git_push", rule.git_push);
  add("graphql_mutations", rule.graphql_mutations);
  return conditions;
}

class ExplainCommand : public Command {
 public:
  Usage usage() override {
    Usage usage{"explain",
                "Give the verdict for a host or URL, and the rule behind it",
                "namegate explain --policy namegate.toml PUT https://api.example.com/v1/files",
                {{"TARGET", &words_, "", "A host, a host and ports, a URL, or a method and a URL", true},
                 {"--policy", &file_, "FILE", "The policy"},
                 {"--allow", &flags_.allow, "TARGET", "As for run"},
                 {"--private", &flags_.privates, "TARGET=CIDR", "As for run"},
                 {"--preset", &flags_.presets, "NAME", "As for run"},
                 {"--secret", &flags_.secrets, "NAME@HOST", "As for run"},
                 {"--phase", &flags_.phase, "NAME", "As for run"},
                 {"--method", &method_, "METHOD", "Of the request for a URL (default: GET)"},
                 {"--git-fetch", &deed_.fetch, "", "Ask about a fetch from the repository at the URL"},
                 {"--git-push", &deed_.ref, "REF", "Ask about a push to this branch or ref of it"},
                 {"--mutation", &deed_.mutation, "NAME", "Ask about this GraphQL mutation at the URL"},
                 {"--address", &address_, "ADDRESS", "What the name resolves to (default: a public address)"},
                 {"--treat-as-public", &public_, "CIDR", "As for run"},
                 {"--json", &json_, "", "Print JSON"}}};
    locks_.add_to(usage.options);
    return usage;
  }

  int run() override {
    if (file_.empty() && flags_.allow.empty() && flags_.presets.empty())
      throw Error("name a policy with --policy FILE");
    if (!file_.empty()) flags_.text = load_policy_file(flags_.path = file_).text;
    flags_.presets = with_own_registries(flags_.presets);
    flags_.locks = locks_.read();
    const Matcher matcher(read_policy(flags_), flags_.phase);
    if (!method_.empty()) words_.insert(words_.begin(), method_);
    if (words_.size() > 2 || (words_.size() == 2 && words_[1].find("://") == std::string::npos)) {
      throw Error("explain takes one target, or a method and a URL, like POST https://api.example.com/v1");
    }
    Inquiry inquiry = Inquiry::parse(join(words_, " "));
    deed_.shape(inquiry);
    if (!address_.empty() && !(inquiry.resolves_to = Address::parse(address_))) {
      throw Error("\"{}\" is not an address; write one like 10.20.0.5", printable(address_));
    }
    Host host;
    for (const std::string& range : public_) host.treat_as_public.push_back(Prefix::parse(range));

    proxies_ = proxies_in_use(own_variables());
    std::vector<Explanation> answers = explain(matcher, host, inquiry);
    for (Explanation& each : answers) deed_.judge(inquiry, each);
    const auto allowed =
        static_cast<size_t>(std::ranges::count_if(answers, [](const auto& each) { return each.verdict.allowed(); }));
    // A host without ports is asked about on 80 and 443, and either will do.
    const bool passes = inquiry.target.ports_written ? allowed == answers.size() : allowed > 0;
    std::vector<std::string> parts;
    parts.reserve(answers.size());
    for (const Explanation& each : answers)
      parts.push_back(json_ ? as_json(matcher, inquiry, each) : as_text(matcher, inquiry, each));
    print_out(json_ ? fmt::format("{{\"allowed\": {}, \"verdicts\": [{}]}}\n", passes, join(parts)) : join(parts, ""));
    return passes ? 0 : 1;
  }

 private:
  static Table rules_of(const Matcher& matcher, const Verdict& verdict) {
    Table table{.columns = {"target", "where", "line", "why", "conditions"}};
    for (const auto& [target, rule] : verdict.matches) {
      table.rows.push_back({target->text(), place_of(matcher.policy(), *target, rule), Cell::number(target->line),
                            rule ? rule->why : "", rule ? conditions_of(*rule) : std::vector<std::string>()});
    }
    return table;
  }

  static std::vector<std::string> secret_names(const Explanation& answer) {
    std::vector<std::string> names;
    names.reserve(answer.secrets.size());
    for (const Secret* secret : answer.secrets) names.push_back(secret->name);
    return names;
  }

  static std::string subject_of(const Inquiry& inquiry, const Explanation& answer) {
    Target target = inquiry.target;
    target.ports = answer.ports;
    target.ports_written = true;
    return target.text();
  }

  // The block that a gate would record, on the first of the ports.
  static Event block_of(const Inquiry& inquiry, const Explanation& answer) {
    const Target& target = inquiry.target;
    // A URL with no path stands for its host, unless only its request is at fault.
    const bool is_request = answer.verdict.reason == Reason::kRequestNotAllowed ||
                            (!inquiry.method.empty() && (inquiry.method != "GET" || inquiry.path != "/"));
    const bool by_name = target.kind == Target::Kind::kName;
    return {.layer = inquiry.scheme.empty() ? Layer::kPacket : Layer::kHttp,
            .reason = answer.verdict.reason,
            .name = target.name.text(),
            .address = by_name ? inquiry.resolves_to : target.prefix.first(),
            .port = first_port(answer.ports.ranges()[0]),
            .method = is_request && by_name ? inquiry.method : "",
            .path = printable(inquiry.path.substr(0, inquiry.path.find('?')), bound::kShownPathBytes)};
  }

  bool is_a_proxy(const Inquiry& inquiry, const Explanation& answer) const {
    return std::ranges::any_of(proxies_, [&](const WebProxy& proxy) {
      const bool is_there =
          proxy.address ? inquiry.resolves_to == proxy.address || (inquiry.target.kind == Target::Kind::kAddresses &&
                                                                   inquiry.target.prefix.contains(*proxy.address))
                        : inquiry.target.covers(proxy.name);
      return is_there && (!inquiry.target.ports_written || answer.ports.contains({proxy.port}));
    });
  }

  Remedy remedy_of(const Matcher& matcher, const Inquiry& inquiry, const Explanation& answer) const {
    const Reason reason = answer.verdict.reason;
    Event lacking = block_of(inquiry, answer);
    if (!answer.verdict.allowed() && is_a_proxy(inquiry, answer)) return {.words = std::string(kNeverAllowProxy)};
    lacking.entry = answer.route.entry;
    deed_.name_entry(inquiry, lacking);
    if (!lacking.entry.empty() && reason != Reason::kNotAllowed && reason != Reason::kWrongPort)
      return remedy_for(lacking, matcher);
    if (reason == Reason::kRequestNotAllowed) return remedy_for(block_of(inquiry, answer), matcher);
    if (reason != Reason::kNotAllowed && reason != Reason::kWrongPort) return {.words = other_fix(inquiry, answer)};
    for (const std::string& phase : phases_of({&matcher.policy()})) {
      if (phase == matcher.phase()) continue;
      const auto allows = [&](const Explanation& each) {
        return each.verdict.allowed() && !(each.ports & answer.ports).empty();
      };
      const Matcher other(matcher.policy(), phase);
      if (std::ranges::any_of(explain(other, {}, inquiry), allows)) return {.words = "run with --phase " + phase};
    }
    Remedy remedy = remedy_for(lacking, matcher);
    if (remedy.rule) remedy.rule->targets[0].ports = answer.ports;
    if (remedy.target.empty() && remedy.phase.empty()) return remedy;
    const std::string warning = remedy.words.empty() ? "" : " (" + remedy.words + ")";
    return {.words = fmt::format("add \"{}\" to `allow`{}", subject_of(inquiry, answer), warning)};
  }

  static std::string quiet_entry(const Matcher& matcher, const Inquiry& inquiry, const Explanation& answer) {
    Event block = block_of(inquiry, answer);
    if (!block.name.empty() && !matcher.judge(inquiry.target.name).allowed())
      block.port.reset();  // it ends at the lookup
    const Matches quiet = answer.verdict.allowed() ? Matches() : matcher.quieting(block);
    if (quiet.empty()) return "";
    return fmt::format("{} at {}", quiet[0].target->text(), place_of(matcher.policy(), *quiet[0].target, nullptr));
  }

  static std::string other_fix(const Inquiry& inquiry, const Explanation& answer) {
    switch (answer.verdict.reason) {
      case Reason::kDenied:
        return "remove the `deny` entry, which beats every `allow`";
      case Reason::kNotInLock:
        return "add its package with --lock-extra, unless the index of a locked package links to it";
      case Reason::kPrivateAddress:
        return inquiry.resolves_to ? "give its rule a `private` range that holds the address"
                                   : "allow a range that is wholly private";
      case Reason::kCannotJudge:
        return answer.route.detail;
      case Reason::kNotTls:
      case Reason::kBadRequest:
        return fmt::format("use the other scheme, as this port is verified by {}", text_of(answer.verdict.verify));
      default:
        return "";
    }
  }

  // What the answer leaves open.
  std::string body_condition(const Explanation& answer) const {
    if (!answer.verdict.allowed() || !answer.route.needs_body() || deed_.has_body()) return "";
    if (answer.route.kind == Route::Kind::kLfsBatch)
      return "a download must be in `git_fetch`, and an upload in `git_push`";
    return answer.route.kind == Route::Kind::kPush
               ? "each ref must be in `git_push`; ask about one with --git-push"
               : "each mutation must be in `graphql_mutations`; ask about one with --mutation";
  }

  std::string as_json(const Matcher& matcher, const Inquiry& inquiry, const Explanation& answer) const {
    const Verdict& verdict = answer.verdict;
    const Remedy remedy = remedy_of(matcher, inquiry, answer);
    return fmt::format(
        R"({{"target": {}, "verdict": "{}", "reason": "{}", "verify": "{}", "request": {}, "secrets": {}, "fix": {}, "fix_rule": {}, "quiet": {}, "body": {}, "rules": {}}})",
        Cell(subject_of(inquiry, answer)).json, verdict.allowed() ? "allow" : "deny", text_of(verdict.reason),
        verdict.allowed() ? text_of(verdict.verify) : "", Cell(answer.pattern ? text_of(*answer.pattern) : "").json,
        Cell(secret_names(answer)).json, Cell(remedy.words).json, json_string(remedy.rule ? toml_of(*remedy.rule) : ""),
        !quiet_entry(matcher, inquiry, answer).empty(), Cell(body_condition(answer)).json,
        rules_of(matcher, verdict).json());
  }

  std::string as_text(const Matcher& matcher, const Inquiry& inquiry, const Explanation& answer) const {
    const Verdict& verdict = answer.verdict;
    const std::string request =
        inquiry.method.empty() ? "" : fmt::format(" ({} {})", inquiry.method, printable(inquiry.path));
    std::string out = fmt::format("{} {}{}: {}\n", verdict.allowed() ? "allowed" : "denied",
                                  subject_of(inquiry, answer), request, meaning(verdict.reason));
    const auto say = [&](std::string_view label, std::string_view text) {
      if (!text.empty()) out += fmt::format("  {:<9}{}\n", label, text);
    };
    for (const auto& [target, rule] : verdict.matches) {
      say(rule ? "rule" : "deny",
          fmt::format("{} at {}", target->text(), readable(place_of(matcher.policy(), *target, rule))));
      if (!rule) continue;
      say("why", readable(rule->why));
      for (const std::string& condition : conditions_of(*rule)) say("", condition);
    }
    if (answer.pattern) say("matches", text_of(*answer.pattern));
    say("body", body_condition(answer));
    if (verdict.allowed()) say("verify", text_of(verdict.verify));
    for (const Secret* secret : answer.secrets) {
      say("secret", secret->name + " replaces its placeholder; other credentials " +
                        (secret->foreign_credentials ? "pass" : "are refused"));
      for (const auto& [key, places] : {std::pair("headers", &secret->headers),
                                        {"query", &secret->query},
                                        {"json_fields", &secret->json_fields},
                                        {"form_fields", &secret->form_fields}}) {
        if (!places->empty()) say("", fmt::format("{}: {}", key, join(*places)));
      }
    }
    say("quiet", readable(quiet_entry(matcher, inquiry, answer)));
    const Remedy remedy = remedy_of(matcher, inquiry, answer);
    say(remedy.words == kNeverAllowProxy ? "warning" : "to allow",
        readable(remedy.words) + (remedy.rule ? ", with this rule:" : ""));
    return remedy.rule ? out + toml_of(*remedy.rule, std::string(11, ' ')) : out;
  }

  std::vector<std::string> words_;
  std::string file_;
  PolicySource flags_;
  LockOptions locks_;
  std::string method_;
  Deed deed_;
  std::string address_;
  std::vector<std::string> public_;
  std::vector<WebProxy> proxies_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> explain_command() { return std::make_unique<ExplainCommand>(); }

}  // namespace ng
