#include <map>
#include <random>
#include <set>

#include "common/text.h"
#include "formats/spelling.h"
#include "policies/remedy.h"
#include "policies/route.h"
#include "review/diff.h"
#include "review/lint.h"
#include "tests/unit/policies/reading.h"

namespace ng {
namespace {

Lines gained(const std::string& before, const std::string& after) {
  Lines lines;
  for (const Gain& gain : gains(policy_of(before), policy_of(after))) {
    lines.push_back(fmt::format("{} {}{}: {}", gain.subject, gain.ports.text(),
                                gain.phase.empty() ? "" : " in " + gain.phase, gain.what));
  }
  return lines;
}

std::string rule_with(const std::string& target, const std::string& conditions) {
  return fmt::format("[[rule]]\nallow = '{}'\n{}\n", target, conditions);
}

TEST(Diff, SeesThroughSpelling) {
  EXPECT_THAT(gained("allow = ['a.test', '*.b.test']", "allow = ['x.b.test', 'https://A.test/', 'a.test:80']"),
              IsEmpty());
  EXPECT_THAT(gained("allow = ['10.0.0.0/25', '10.0.0.128/25']", "allow = '10.0.0.0/24'"), IsEmpty());
  EXPECT_THAT(gained(rule_with("a.test", "private = ['10.0.0.0/9', '10.128.0.0/9']"),
                     rule_with("a.test", "private = '10.0.0.0/8'")),
              IsEmpty());
  EXPECT_THAT(gained(rule_with("a.test", "requests = '* /a/**'"), rule_with("a.test", "requests = 'GET /a/*/b'")),
              IsEmpty());
  EXPECT_THAT(gained("allow = 'a.test'", rule_with("a.test", "phases = 'install'\nrequests = 'GET /'")), IsEmpty());
  EXPECT_THAT(gained("", "allow = 'a.test'\ndeny = '*.test'"), IsEmpty());
}

TEST(Diff, SaysWhatIsNew) {
  EXPECT_THAT(gained("allow = 'a.test'", "allow = 'a.test:22,443'"), ElementsAre("a.test 22: connections"));
  EXPECT_THAT(gained("", rule_with("a.test", "phases = 'install'")),
              ElementsAre("a.test 80,443 in install: connections"));
  const std::string reads = rule_with("*.a.test:443", "requests = 'GET /**'");
  EXPECT_THAT(gained(reads, "allow = 'x.a.test:443'\n" + reads), ElementsAre("x.a.test 443: any request, uninspected"));
  EXPECT_THAT(gained("allow = 'a.test'\ndeny = 'cdn.test:443'", "allow = 'a.test'"),
              ElementsAre(HasSubstr("cdn.test 443: being reached as the CNAME")));
  EXPECT_THAT(gained("", "[limits]\npins = 'unlimited'\n[dns]\ngrace = '1h'"),
              ElementsAre(HasSubstr("pins of unlimited"), HasSubstr("grace of 3600s")));
}

TEST(Diff, IsNotFooledByWhatOnlyLooksCovered) {
  EXPECT_THAT(gained(rule_with("a.test", "requests = 'GET /*'"), rule_with("a.test", "requests = 'GET /**'")),
              ElementsAre("a.test 80,443: requests GET /**"));
  EXPECT_THAT(gained("allow = '0.0.0.0/0'", "allow = ['0.0.0.0/0', '10.0.0.0/8']"),
              ElementsAre("10.0.0.0/8 80,443: connections"));
}

TEST(Diff, ComparesGitAndGraphqlByTheirEntries) {
  const auto change = [](const std::string& before, const std::string& after) {
    Lines lines = gained(before.empty() ? "" : rule_with("a.test:443", before), rule_with("a.test:443", after));
    for (std::string& line : lines) line.erase(0, line.find(": ") + 2);
    return lines;
  };
  const std::string push = "git_push = 'a/b:refs/heads/x/**'\n";
  EXPECT_THAT(change("", "git_fetch = 'a/*'\n" + push),
              ElementsAre("fetches from a/*", "pushes to a/b:refs/heads/x/**"));
  EXPECT_THAT(change("git_fetch = 'a/*'\n" + push, "git_fetch = 'a/b.git'\ngit_push = 'a/b:refs/heads/x/y'"),
              IsEmpty());
  EXPECT_THAT(change(push, "git_push = 'a/b:refs/heads/**'"), ElementsAre("pushes to a/b:refs/heads/**"));
  EXPECT_THAT(change(push, ""), ElementsAre("any request, uninspected"));
  EXPECT_THAT(change("why = 'all'", push), IsEmpty());
  EXPECT_THAT(change("requests = '* /**'", push), IsEmpty());
  EXPECT_THAT(change("requests = ['GET /a/b.git/info/refs', 'POST /a/b.git/git-receive-pack']", push),
              ElementsAre("LFS uploads to a/b"));
  EXPECT_THAT(change("requests = 'POST /**'\n" + push, "requests = 'POST /**'"),
              ElementsAre("a push to any ref, by POST /**"));
  const std::string clone = "requests = 'POST /*/*/git-upload-pack'\n";
  EXPECT_THAT(change(clone + push, clone), IsEmpty());
  EXPECT_THAT(change(clone + "git_fetch = 'a/b'", clone), ElementsAre(HasSubstr("any fetch")));

  EXPECT_THAT(change("graphql_mutations = 'a'", "graphql_mutations = ['a', 'b']"), ElementsAre("the mutations b"));
  EXPECT_THAT(change("requests = 'POST /graphql'", "graphql_mutations = 'a'"), IsEmpty());
  EXPECT_THAT(change("graphql_mutations = []", "requests = 'POST /graphql'"),
              ElementsAre("any GraphQL mutation, by POST /graphql"));
}

TEST(Diff, CountsASplitBudgetAsALargerOne) {
  const std::string shared = "[[rule]]\nallow = ['a.test', 'b.test']\nmax_upload = 9";
  const std::string split = rule_with("a.test", "max_upload = 9") + rule_with("b.test", "max_upload = 9");
  EXPECT_THAT(gained(shared, split), ElementsAre("b.test 80,443: uploads past a budget of 9 B"));
  EXPECT_THAT(gained(split, shared), IsEmpty());
}

// A policy as a list of parts, so that a second can differ from it in a few.
class RandomPolicies {
 public:
  explicit RandomPolicies(unsigned seed) : random_(seed) {}

  std::pair<std::string, std::string> pair() {
    Lines parts;
    for (size_t slot = 0; slot < kSlots; ++slot) parts.push_back(part(slot));
    const std::string before = text_of(parts);
    for (size_t changes = 1 + (random_() % 2); changes > 0; --changes) {
      const size_t slot = random_() % kSlots;
      parts[slot] = part(slot);
    }
    return {before, text_of(parts)};
  }

 private:
  static constexpr size_t kRuleSlots = 7;
  static constexpr size_t kSlots = (3 * kRuleSlots) + 4;

  std::string pick(const Lines& choices) { return choices[random_() % choices.size()]; }
  std::string ports() { return pick({"", "", ":443", ":80,8000-8002", ":8001-8003"}); }
  std::string name() { return pick({"a.t", "*.a.t", "b.a.t", "*.b.a.t", "*.t", "a.a.t"}) + ports(); }
  std::string range() {
    return pick({"0.0.0.0/0", "10.0.0.0/8", "10.0.0.0/9", "10.128.0.0/9", "10.0.0.1", "11.0.0.0/8"});
  }

  std::string part(size_t slot) {
    if (slot == 0) return pick({"", "deny = '" + name() + "'", "deny = '" + range() + ports() + "'"});
    if (slot == 1)
      return pick({"", "allow = '" + range() + ports() + "'", "allow = ['a.t:53/udp', '" + range() + "']"});
    if (slot == 2) return pick({"", "", "[secret.S]\nhosts = '" + name() + "'"});
    if (slot == 3) return pick({"", "", "foreign_credentials = true", "query = 'k'"});
    switch ((slot - 4) % kRuleSlots) {
      case 0:
        return "[[rule]]\n" + pick({"any_public_name = true", "allow = '" + name() + "'",
                                    "allow = ['" + name() + "', '" + name() + "']"});
      case 1:
        return pick({"", "", "phases = 'p'", "phases = ['p', 'q']"});
      case 2:
        return pick({"", "", "private = '" + range() + "'"});
      case 3:
        return pick({"", "", "", "verify = 'sni'", "verify = 'host'", "verify = 'address'"});
      case 4:
        return pick({"", "",
                     "requests = '" + pick({"GET", "*"}) +
                         pick({" /**", " /a/**", " /*", " /*/b", " /**/b", " /a*", " /a/b"}) + "'"});
      case 5:
        return pick({"", "", "", "", "", "git_fetch = 'a'", "git_fetch = '*'", "git_push = 'a:refs/heads/x'",
                     "git_push = '*:refs/heads/*'", "graphql_mutations = []", "graphql_mutations = 'm'"});
      default:
        return pick({"", "", "max_upload = 1", "max_upload = 2"});
    }
  }

  static std::string text_of(Lines parts) {
    if (parts[2].empty()) parts[3].clear();
    return join(parts, "\n");
  }

  std::mt19937 random_;
};

// Everything that a sandbox could do, found by asking the matcher what the gate would ask, with no cleverness.
std::set<std::string> deeds_of(const Policy& policy, const std::string& phase) {
  static const auto kAddresses = {*Address::parse("12.0.0.1"), *Address::parse("11.0.0.1"), *Address::parse("10.0.0.1"),
                                  *Address::parse("10.0.0.2"), *Address::parse("10.200.0.1")};
  static const std::vector<Name> kAlias{*Name::parse("b.a.t")};
  static const std::vector<RequestPath> kPaths{*RequestPath::parse("/"),    *RequestPath::parse("/a"),
                                               *RequestPath::parse("/ax"),  *RequestPath::parse("/a/b"),
                                               *RequestPath::parse("/x/b"), *RequestPath::parse("/x/y/b")};
  const Matcher matcher(policy, phase);
  std::set<std::string> deeds;
  const auto add_uploads = [&](const std::string& flow, const Verdict& verdict) {
    uint64_t most = 3;
    for (const Match& match : verdict.matches) most = std::min(most, match.rule->max_upload.value_or(3));
    for (; most > 0; --most) deeds.insert(flow + " upload " + std::to_string(most));
  };
  for (const Port port : {Port{80}, Port{443}, Port{8000}, Port{8002}, Port{8003}, Port{53, Protocol::kUdp}}) {
    for (const Address& address : kAddresses) {
      const Verdict verdict = matcher.judge(address, port, classify(address));
      if (verdict.allowed()) add_uploads(fmt::format("{}:{}", address.text(), port.number), verdict);
    }
    for (const char* text : {"a.t", "a.a.t", "b.a.t", "z.a.t", "z.b.a.t", "z.t", "z.z"}) {
      const Name name = *Name::parse(text);
      const std::string flow = fmt::format("{}:{}", text, port.number);
      const Verdict verdict = matcher.judge(name, port);
      if (!verdict.allowed()) continue;
      for (const Address& address : kAddresses) {
        if (matcher.judge(name, port, address, classify(address)).allowed())
          deeds.insert(flow + " at " + address.text());
      }
      if (matcher.judge(name, port, *kAddresses.begin(), AddressClass::kPublic, kAlias).allowed())
        deeds.insert(flow + " by alias");
      add_uploads(flow, verdict);
      if (verdict.verify == Verify::kAddress) deeds.insert(flow + " raw");
      if (verdict.verify != Verify::kHost) deeds.insert(flow + " tls");
      if (verdict.verify != Verify::kSni) deeds.insert(flow + " http");
      for (const char* method : {"GET", "PUT"}) {
        for (const RequestPath& path : kPaths) {
          if (verdict.allows_request(method, path)) deeds.insert(flow + method + join(path.segments(), "/"));
        }
      }
      for (const char* target : {"/a/git-upload-pack", "/x/git-upload-pack", "/a/git-receive-pack", "/graphql"}) {
        const Route route = route_of(verdict, "POST", target);
        if (route.reason != Reason::kAllowed) continue;
        for (const std::string word : {"m", "x"}) {  // a mutation or a branch
          const auto takes = [&](const GitPattern* ref) { return ref->matches("refs/heads/" + word); };
          if (!route.needs_body() || std::ranges::any_of(route.refs, takes) ||
              (!route.is_git() && verdict.lists_mutation(word)))
            deeds.insert(fmt::format("{}{} {}", flow, target, word));
        }
      }
      if (port.protocol == Protocol::kUdp) continue;
      const auto secrets = matcher.secrets_for(name, port);
      if (secrets.empty() || secrets[0]->foreign_credentials) deeds.insert(flow + " foreign");
      if (!secrets.empty()) deeds.insert(flow + " secret");
      if (!secrets.empty() && !secrets[0]->query.empty()) deeds.insert(flow + " secret in query");
    }
  }
  return deeds;
}

TEST(Diff, NeverSaysNothingNewWhenSomethingIs) {
  RandomPolicies random(20260101);
  int checked = 0;
  int widened = 0;
  for (int round = 0; round < 2500; ++round) {
    const auto [old_text, new_text] = random.pair();
    Policy before;
    Policy after;
    const auto read_both = [&, &a = old_text, &b = new_text] {
      std::tie(before, after) = std::pair(policy_of(a), policy_of(b));
    };
    if (old_text == new_text || error_of(read_both) != "no error") continue;
    if (!gains(before, after).empty()) {
      ++widened;
      continue;
    }
    ++checked;
    for (const char* phase : {"", "p", "q"}) {
      const std::set<std::string> could = deeds_of(before, phase);
      for (const std::string& deed : deeds_of(after, phase)) {
        ASSERT_TRUE(could.contains(deed)) << deed << " in phase " << phase << "\n"
                                          << old_text << "\n--- then\n"
                                          << new_text;
      }
    }
  }
  EXPECT_GT(checked, 300);
  EXPECT_GT(widened, 300);
}

TEST(Remedy, APastedRuleAddsOneRequestAndTakesNothingAway) {
  const Lines conditions{
      "", "private = '10.0.0.0/24'", "verify = 'host'", "verify = 'sni'", "records = 'TXT'", "phases = 'p'"};
  const Lines hosts{"x.a.test:443", "*.a.test", "*.test:443"};
  const Event block{
      .reason = Reason::kRequestNotAllowed, .name = "x.a.test", .port = Port{443}, .method = "PUT", .path = "/x"};
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a failure must repeat
  const auto pick = [&](const Lines& from) { return from[random() % from.size()]; };
  for (int i = 0; i < 200; ++i) {
    std::string before = rule_with("other.example", "phases = 'p'");
    const std::string host = pick(hosts);
    before += rule_with(host, "requests = 'GET /a/**'\n" + pick(conditions));
    before += rule_with(host, pick({"requests = 'HEAD /*'\n", ""}) + pick(conditions));
    before += rule_with("*.test:443", "requests = 'POST /'\n" + pick(conditions));
    const std::string after = before + toml_of(remedy_for(block, Matcher(policy_of(before), "p")).rule.value());
    EXPECT_THAT(gained(before, after), ElementsAre("x.a.test 443 in p: requests PUT /x")) << after;
    EXPECT_THAT(gained(after, before), IsEmpty()) << after;
  }
}

TEST(Remedy, APatternReadsBackAsThatRequestOrIsNotOffered) {
  int offered = 0;
  for (int byte = 0; byte < 256; ++byte) {
    for (const std::string& path : {"/a" + std::string(1, static_cast<char>(byte)), fmt::format("/a%{:02X}b", byte)}) {
      const auto pattern = pattern_for("PUT", printable(path));
      if (!pattern || !RequestPath::parse(path)) continue;
      ++offered;
      const Matcher matcher(
          policy_of(toml_of(rule_for_requests(Matcher(Policy()), *Name::parse("a.test"), {443}, {*pattern}))));
      EXPECT_TRUE(passes(matcher, "a.test", "PUT", path)) << byte;
      EXPECT_FALSE(passes(matcher, "a.test", "PUT", "/axxb")) << byte;
    }
  }
  EXPECT_GT(offered, 400);
  EXPECT_FALSE(pattern_for("*", "/"));
  EXPECT_FALSE(pattern_for("PUT", printable("/" + std::string(300, 'a'))));
}

Lines warned(const std::string& text) {
  Lines codes;
  for (const Warning& warning : lint(policy_of(text))) codes.push_back(warning.code);
  return codes;
}

TEST(Lint, WarnsOfWhatGetsRoundAPushRule) {
  const std::string git = rule_with("github.com:443", "git_fetch = 'a/b'\ngit_push = 'a/b:refs/heads/x/**'");
  const auto around = [&](const std::string& other) {
    std::string said;
    for (const Warning& each : lint(policy_of(other + "\n" + git)))
      said += each.code == "around_push" ? each.message : "";
    return said;
  };
  const auto api = [](const std::string& conditions) { return rule_with("api.github.com:443", conditions); };
  for (const auto& [other, words] : std::vector<std::pair<std::string, std::string>>{
           {api("requests = 'PUT /repos/a/b/contents/README'"),
            "can move refs with \"PUT /repos/a/b/contents/README\""},
           {api("requests = '* /repos/a/b/pulls/**'"), "can move refs"},
           {api("requests = 'PATCH /repositories/1/git/refs/heads/main'"), "can move refs"},
           {api("requests = 'POST /gists'"), "can publish code"},
           {api("requests = 'POST /repos/a/b/hooks'"), "a later change"},
           {api("requests = 'POST /graphql'"), "can run any mutation"},
           {api("graphql_mutations = ['addComment', 'mergePullRequest']"),
            "move refs with the mutation mergePullRequest"},
           {api("graphql_mutations = 'deleteBranchProtectionRule'"), "a later change"},
           {api("phases = 'p'"), "lets any request reach api.github.com"},
           {rule_with("github.com:443", "requests = 'POST /api/v3/repos/a/b/merges'"), "can move refs"},
           {rule_with("github.com:80", "requests = 'POST /a/**'"), "can push any ref"},
           {"allow = '*.github.com'", "lets any request reach gist.github.com"},
           {"allow = 'github.com:22'", "opens SSH to github.com:22"},
           {"allow = 'ssh.github.com:443'", "opens SSH"},
           {"allow = '11.0.0.0/24:22'", "opens SSH to addresses"},
           {"[[rule]]\nany_public_name = true", "lets any request reach"},
           {"presets = 'npm=https://api.github.com/gists'", "of the preset npm can publish code"},
       }) {
    EXPECT_THAT(around(other), HasSubstr(words)) << other;
  }
  EXPECT_THAT(warned(git + api("requests = ['POST /graphql', 'GET /**', 'POST /repos/a/b/pulls', 'POST "
                               "/repos/a/b/issues/*/comments']\ngraphql_mutations = 'createPullRequest'")),
              IsEmpty());
  EXPECT_THAT(warned("presets = ['github-api', 'github-releases', 'github-raw']\n" + git), IsEmpty());
  EXPECT_THAT(warned(api("requests = 'PUT /repos/a/b/contents/**'")), IsEmpty());
  // `requests` have no say where a key has.
  EXPECT_THAT(warned("presets = 'github-git'\n" + git), ElementsAre("narrowed"));
  EXPECT_THAT(warned(git + rule_with("github.com:443", "git_push = 'a/c:refs/heads/y'")), IsEmpty());
}

TEST(Lint, KnowsQuietAndRecords) {
  EXPECT_THAT(warned("allow = 'a.b.test'\nquiet = ['*.b.test', 'a.b.test:22', '10.0.0.0/8']"), IsEmpty());
  EXPECT_THAT(warned("allow = '*.b.test'\nquiet = 'a.b.test'"), ElementsAre("quiet_allowed"));
  EXPECT_THAT(warned("allow = '*.b.test'\nquiet = 'a.b.test'\ndeny = 'a.b.test'"), IsEmpty());
  EXPECT_THAT(warned("quiet = ['a.test', 'A.test']"), ElementsAre("duplicate"));
  EXPECT_THAT(warned("allow = '*.b.test'\n" + rule_with("a.b.test", "records = 'SRV'")), IsEmpty());
  EXPECT_THAT(warned("[[rule]]\nany_public_name = true\nrequests = 'GET /**'\nrecords = 'TXT'"),
              ElementsAre("wide_records"));
}

TEST(Lint, WarnsOfWhatIsWiderThanItLooksOrIdle) {
  const std::string reads = "requests = 'GET /**'";
  const std::vector<std::pair<std::string, Lines>> cases{
      {"allow = ['a.example.com', '*.b.example.com', '10.1.0.0/16:5432']", {}},
      {"allow = '*.co.uk'", {"shared_domain"}},
      {"allow = '*.github.io'", {"shared_domain"}},
      {"allow = '*.amazonaws.com'", {"shared_domain", "uploads"}},
      {"allow = '*.eu-west-1.amazonaws.com'", {"shared_domain"}},
      {"allow = '*.windows.net'", {"shared_domain"}},
      {"allow = 'github.com'", {"uploads"}},
      {"allow = 'registry.example.com'", {"uploads"}},
      {"allow = 'github.com'\n[secret.T]\nhosts = 'github.com'", {}},
      {"allow = '*.pypi.org'\ndeny = ['upload.pypi.org', 'test.pypi.org']", {}},
      {"allow = 'raw.githubusercontent.com'", {"any_content"}},
      {rule_with("dns.google", reads), {"dns_service"}},
      {"allow = '8.8.8.0/24:443'", {"dns_service"}},
      {"allow = 'a.test:853'", {"dns_service"}},
      {"allow = '10.0.0.0/8'", {"wide_range"}},
      {rule_with("a.test", "private = '0.0.0.0/0'"), {"wide_range"}},
      {"allow = ['a.test',\n'A.test.']", {"duplicate"}},
      {"deny = ['*.a.test', 'b.a.test']", {"shadowed"}},
      {"allow = ['*.a.test', 'b.a.test:443']", {"shadowed"}},
      {"allow = 'b.a.test'\ndeny = '*.a.test'", {"shadowed"}},
      {"allow = '*.a.test:22'\n" + rule_with("b.a.test:22", "private = '10.0.0.0/24'"), {}},
      {rule_with("a.test", "phases = 'p'") + rule_with("a.test", "phases = 'q'"), {}},
      {"presets = ['github-git', 'github-releases', 'go', 'gemini', 'gradle', 'maven']", {}},
      {"presets = 'github-git'\nallow = 'github.com:443'", {"narrowed"}},
      {"[[rule]]\nany_public_name = true", {"any_name"}},
      {"allow = '*.a.test'\n[secret.T]\nhosts = '*.a.test'", {"wide_secret"}},
  };
  for (const auto& [text, codes] : cases) EXPECT_EQ(warned(text), codes) << text;
}

TEST(Lint, WarnsWhereAnotherRuleGetsRoundRequests) {
  const std::string guarded = rule_with("api.example.com:443", "requests = 'GET /**'");
  for (const std::string& other :
       {rule_with("www.example.com", ""), rule_with("*.example.com:80", ""), rule_with("api.example.com:8443", ""),
        rule_with("11.0.0.0/24:443", ""), rule_with("api.example.com:443", "requests = '* /**'"),
        std::string("[[rule]]\nany_public_name = true\n")}) {
    EXPECT_THAT(warned(guarded + other), testing::Contains("way_round")) << other;
  }
  EXPECT_THAT(warned(guarded + rule_with("www.example.org", "")), IsEmpty());
  EXPECT_THAT(warned(guarded + rule_with("www.example.com", "requests = 'GET /'")), IsEmpty());
  EXPECT_THAT(warned("allow = ['a.example.com', 'b.example.com']\n[secret.T]\nhosts = 'a.example.com'"),
              ElementsAre("way_round"));
}

}  // namespace
}  // namespace ng
