#include "review/around_push.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "common/text.h"
#include "formats/syntax.h"
#include "io/path.h"
#include "review/regions.h"
#include "review/request_kinds.h"

namespace ng {
namespace {

// GitHub's routes and mutations, by their names. Issues, comments and pull requests publish too, but are what an agent
// is given the API for: the ways out list those.
struct ForgeEffect {
  std::string_view does;
  std::string_view routes;  // for any method that writes; the relative ones are below a repository
  std::string_view mutations;
};

constexpr ForgeEffect kForgeEffects[] = {
    {"move refs",
     "git/refs/** contents/** merges merge-upstream branches/**/rename releases releases/* pulls/*/merge "
     "pulls/*/merge-async pulls/*/update-branch",
     "createRef updateRef updateRefs deleteRef createCommitOnBranch createLinkedBranch mergeBranch mergePullRequest "
     "enablePullRequestAutoMerge enqueuePullRequest updatePullRequestBranch revertPullRequest"},
    {"publish code", "/user/repos /orgs/*/repos /gists/** . forks generate git/blobs transfer releases/*/assets",
     "createRepository cloneTemplateRepository changeUserStatus"},
    {"arrange a later change",
     "dispatches actions/workflows/*/dispatches hooks/** keys /user/keys actions/runners/** /orgs/*/actions/runners/** "
     "rulesets/** branches/**/protection/** pulls/*",
     "*RepositoryRuleset *BranchProtectionRule updatePullRequest"},
};

constexpr std::string_view kForgePrefixes = "api. uploads. gist. ssh. altssh.";

// `root` is where the host has its REST API.
const ForgeEffect* effect_of(const RequestPattern& pattern, std::string_view root) {
  if (pattern.method() == "GET" || pattern.method() == "HEAD") return nullptr;
  for (const ForgeEffect& effect : kForgeEffects) {
    for (const std::string_view route : split(effect.routes, ' ')) {
      for (const std::string_view repository : {"/repos/*/*", "/repositories/*"}) {
        const std::string path = route[0] == '/' ? std::string(route) : fmt::format("{}/{}", repository, route);
        if (patterns_overlap(pattern, parse_pattern(fmt::format("* {}{}", root, route == "." ? repository : path))))
          return &effect;
      }
    }
  }
  return nullptr;
}

class PushAudit {
 public:
  PushAudit(const Matcher& matcher, const Target& guard) : matcher_(matcher), guard_(guard) {}

  void check_host(const Name& name, std::string_view rest_root) {
    std::set<Port> ports{{22}, {80}, {443}};
    for (const Match& match : matcher_.judge(name).matches) {
      for (const Ports::Range& range : match.target->ports.ranges()) ports.insert(first_port(range));
    }
    for (const Port port : ports) {
      const Verdict verdict = matcher_.judge(name, port);
      if (!verdict.allowed()) continue;
      const std::string where = fmt::format("{}:{}", name.text(), Ports(port).text());
      if (verdict.limits_requests()) {
        for (const Match& match : verdict.matches) check_rule(verdict, match, name, rest_root);
      } else if (port == Port{22} || is_one_of("ssh.* altssh.*", name.text())) {
        warn(verdict.matches[0], fmt::format("opens SSH to {}, where any ref can be pushed", where),
             "remove it, and push over HTTPS");
      } else {
        warn(verdict.matches[0], fmt::format("lets any request reach {}", name.text()), "give it `requests`");
      }
    }
  }

  void check_addresses() {
    for (const Rule& rule : matcher_.policy().rules) {
      for (const Target& target : rule.targets) {
        const bool is_public = target.kind == Target::Kind::kAddresses && !is_wholly_private(target.prefix);
        if (is_public && matcher_.in_force(rule) && target.ports.contains({22}))
          warn({&target, &rule}, "opens SSH to addresses that may be the same server's", "allow a name instead");
      }
    }
  }

  std::vector<Warning> warnings;

 private:
  void warn(const Match& match, std::string_view what, std::string_view fix) {
    const std::string origin = match.rule->from_preset() ? " of the " + match.rule->origin : "";
    warnings.push_back({match.target->line, "around_push",
                        fmt::format("{}{} {}, which gets round the limit on pushes to {} (line {}); {}",
                                    match.target->text(), origin, what, guard_.text(), guard_.line, fix)});
  }

  void check_rule(const Verdict& verdict, const Match& match, const Name& name, std::string_view rest_root) {
    for (const std::string& mutation : entry_texts(match.rule->graphql_mutations)) {
      for (const ForgeEffect& effect : kForgeEffects) {
        if (is_one_of(effect.mutations, mutation))
          warn(match, fmt::format("can {} with the mutation {}", effect.does, mutation), "remove that");
      }
    }
    if (!match.rule->requests) return;
    // An API's host is no git server, and has its GraphQL in one place.
    const bool is_api = is_one_of("api.* uploads.*", name.text()) && rest_root.empty();
    const RequestPattern graphql = parse_pattern(rest_root.empty() ? "POST /graphql" : "POST /api/graphql");
    for (const RequestPattern& pattern : *match.rule->requests) {
      const std::string text = json_string(text_of(pattern));
      if (!is_keyed(verdict, RequestKind::kGraphql) && patterns_overlap(pattern, graphql))
        warn(match, "can run any mutation with " + text, "add `graphql_mutations`");
      if (!is_api && !is_keyed(verdict, RequestKind::kPush) && may_match(pattern, RequestKind::kPush))
        warn(match, "can push any ref with " + text, "use `git_push` there too");
      if (const ForgeEffect* effect = effect_of(pattern, rest_root))
        warn(match, fmt::format("can {} with {}", effect->does, text), "list narrower requests");
    }
  }

  const Matcher& matcher_;
  const Target& guard_;
};

}  // namespace

std::vector<Warning> ways_around_push(const Matcher& matcher, const Name& name, const Target& target) {
  PushAudit audit(matcher, target);
  audit.check_host(name, "/api/*");  // as GitHub Enterprise and Gitea have it
  for (const std::string_view prefix : split(kForgePrefixes, ' ')) {
    if (const auto other = Name::parse(std::string(prefix) + name.text())) audit.check_host(*other, "");
  }
  audit.check_addresses();
  return std::move(audit.warnings);
}

}  // namespace ng
