#include "formats/syntax.h"
#include "policies/remedy.h"
#include "tests/unit/policies/reading.h"
#include "tests/unit/proxy/judged.h"

namespace ng {
namespace {

using namespace std::string_literals;

constexpr const char* kGitRules =
    "git_fetch = ['acme/app.git', 'acme/lib-*']\ngit_push = ['acme/app:refs/heads/agent/**']";
constexpr const char* kAnyRequest = "requests = ['* /**']";

Head push_head(Fields fields = {}) {
  return JudgedHost::head("POST /acme/app.git/git-receive-pack", std::move(fields));
}
std::string packet(const std::string& text) { return fmt::format("{:04x}{}", text.size() + 4, text); }
std::string update_of(const std::string& ref, char to = '2', size_t digits = 40) {
  return fmt::format("{} {} {}", std::string(digits, '1'), std::string(digits, to), ref);
}
std::string push_of(const std::string& ref) { return packet(update_of(ref) + "\0 report-status"s) + "0000PACK"; }

TEST(GitRules, AreRefusedWithTheFixIfTheyCannotBeMeant) {
  for (const auto& [keys, advice] : std::vector<std::pair<std::string, std::string>>{
           {"git_fetch = ['https://a.test/acme/app']", "without the host"},
           {"git_fetch = ['acme/../app']", "not a repository"},
           {"git_fetch = ['']", "not a repository"},
           {"git_fetch = ['a/b**']", "several stars"},
           {"git_fetch = ['**']", "the host's API"},
           {"git_push = ['*/**:refs/heads/a']", "the host's API"},
           {"git_push = ['acme/app']", "write both"},
           {"git_push = ['acme/app:main']", "start with refs/heads/"},
           {"git_push = ['acme/app:**']", "refs/tags/ for tags"},
           {"git_push = ['acme/app:refs/**']", "refs/tags/ for tags"},
           {"git_push = ['acme/app:refs/*/x']", "refs/tags/ for tags"},
           {"git_push = ['acme/app:refs/heads/']", "no name that git gives a ref"},
           {"git_push = []\nverify = 'address'", "`git_push` cannot be checked"},
           {"graphql_mutations = ['create*']", "whole name"},
           {"graphql_mutations = []\nrequests = ['POST /query', 'GET /graphql']", "ends in /graphql"}}) {
    EXPECT_THAT(error_of([text = keys] { JudgedHost({text}); }), HasSubstr(advice)) << keys;
  }
  EXPECT_THAT(error_of([] { policy_of("rule = [{allow = '198.18.0.1', git_fetch = 'a'}]"); }),
              HasSubstr("`git_fetch` applies to names"));
}

TEST(GitRules, CoverWhatTheyMatchAndAFinalDoubleStarNeedsASegment) {
  const PushPattern agent = parse_push(" /acme/*.git : refs/heads/agent/** ");
  EXPECT_EQ(text_of(agent), "acme/*:refs/heads/agent/**");
  EXPECT_TRUE(agent.matches("acme/app", "refs/heads/agent/a/b"));
  EXPECT_FALSE(agent.matches("acme/app", "refs/heads/agent"));
  EXPECT_FALSE(agent.matches("acme/app/x", "refs/heads/agent/a"));
  for (const auto* less :
       {"acme/*:refs/heads/agent/**", "acme/a*:refs/heads/agent/x/**", "acme/a:refs/heads/agent/*"}) {
    EXPECT_TRUE(agent.covers(parse_push(less))) << less;
  }
  for (const auto* more : {"acme/**:refs/heads/agent/x", "acme/a:refs/heads/**", "acme/a:refs/heads/agent"}) {
    EXPECT_FALSE(agent.covers(parse_push(more))) << more;
  }
}

TEST(GitRequests, PassOnlyForAListedRepositoryAndAsGitWritesThemWhateverRequestsAllow) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"GET /acme/app/info/refs?service=git-upload-pack", "allowed"},
      {"GET /acme/%61pp.git/info/refs?service=git-receive-pack", "allowed"},
      {"POST /acme/lib-a.git/git-upload-pack", "allowed"},
      {"POST /acme/app.git/git-upload-archive", "allowed"},
      {"GET /acme/lib-a.git/info/lfs/objects/0123", "allowed"},
      {"PUT /acme/app.git/gitlab-lfs/objects/0123/4", "allowed"},
      {"POST /acme/app.git/info/lfs/locks/verify", "allowed"},
      {"GET /acme/other/info/refs", "fetch_not_allowed acme/other"},
      {"POST /Acme/App/git-upload-pack", "fetch_not_allowed Acme/App"},
      {"POST /acme/app.wiki.git/git-upload-pack", "fetch_not_allowed acme/app.wiki"},
      {"GET /acme/other.git/info/lfs/objects/0123", "fetch_not_allowed acme/other"},
      {"GET /acme/lib-a/info/refs?service=git-receive-pack", "push_not_allowed acme/lib-a"},
      {"POST /acme/lib-a/git-receive-pack", "push_not_allowed acme/lib-a"},
      {"PUT /acme/lib-a.git/info/lfs/objects/0123", "push_not_allowed acme/lib-a"},
      {"POST /acme/app.git/info/lfs/objects/git-receive-pack", "push_not_allowed acme/app.git/info/lfs/objects"},
      {"POST /acme/lib-a/../other/git-upload-pack", "bad_path"}};
  const JudgedHost alone({kGitRules});
  const JudgedHost wide({kGitRules, kAnyRequest, ""});
  for (const JudgedHost* host : {&alone, &wide}) {
    for (const auto& [line, outcome] : cases) EXPECT_EQ(host->outcome(line), outcome) << line;
    for (const std::string_view line : {"GET /acme/lib-a/info/refs?service=git-upload-pack&service=git-receive-pack",
                                        "GET /acme/app/info/refs?service=git-%72eceive-pack",
                                        "GET /acme/other/info/refs/?service=git-upload-pack",
                                        "GET /acme/other/Info//refs.git",
                                        "POST /acme/app/info/refs",
                                        "POST /acme/lib-a%2fother/git-upload-pack",
                                        "POST /acme/lib-a;x/git-upload-pack",
                                        "POST //acme/app/git-upload-pack",
                                        "POST /acme/app.git.git/git-upload-pack",
                                        "POST /git-upload-pack",
                                        "POST /acme/app/git-upload-pack?service=git-receive-pack",
                                        "POST /acme/app/git-receive-pack/",
                                        "POST /acme/app/Git-Receive-Pack",
                                        "POST /acme/app/git-receive-pack.json",
                                        "POST /acme/app/git-receive-pack;x",
                                        "POST /acme/app%2fgit-receive-pack",
                                        "POST /acme/app/git-receive-pack/x",
                                        "PUT /acme/app/git-upload-pack",
                                        "GET /acme/other.git/objects/pack/p.pack",
                                        "PUT /acme/app.git/refs/heads/main",
                                        "POST /acme/app.git/info/lfs/objects/batch/",
                                        "POST /acme/app.git/info/lfs/objects/batch?operation=upload",
                                        "DELETE /acme/app.git/info/lfs/objects/0123",
                                        "GET /acme/app.git/info/lfs/other"}) {
      EXPECT_EQ(host->outcome(line), "cannot_judge") << line;
    }
  }
  EXPECT_EQ(alone.outcome("GET /acme/app/archive/main.zip"), "request_not_allowed");
  EXPECT_EQ(wide.outcome("GET /git/git/blob/master/git-receive-pack.txt"), "allowed");
  EXPECT_EQ(wide.outcome(JudgedHost::head("POST /x", {{"Content-Type", "application/x-git-receive-pack-request"}})),
            "cannot_judge");
}

TEST(GitRequests, AreLeftToRequestsUntilAKeyOfTheirKindIsThere) {
  const std::string fetch = "POST /acme/other/git-upload-pack";
  EXPECT_EQ(JudgedHost({kAnyRequest}).outcome(push_head(), push_of("refs/heads/main")), "allowed");
  EXPECT_EQ(JudgedHost({kAnyRequest, "git_push = []"}).outcome(fetch), "allowed");
  EXPECT_EQ(JudgedHost({"git_push = ['acme/other:refs/heads/a']"}).outcome(fetch), "fetch_not_allowed acme/other");
  EXPECT_EQ(JudgedHost({kAnyRequest, "git_fetch = ['*/*']"}).outcome(push_head(), push_of("refs/heads/main")),
            "push_not_allowed acme/app");
  EXPECT_EQ(JudgedHost({kGitRules, "git_push = ['*/*:refs/tags/v*']"}).outcome(push_head(), push_of("refs/tags/v1")),
            "allowed");
}

TEST(Push, PassesOnlyIfEveryCommandDoes) {
  const JudgedHost host({kGitRules});
  const std::string good = packet(update_of("refs/heads/agent/a") + "\0 report-status\n"s);
  const std::vector<std::pair<std::string, std::string>> cases{
      {"0000", "allowed"},
      {packet("shallow " + std::string(40, 'a')) + good + "0000" + packet("ci.skip") + "0000PACK", "allowed"},
      {good + packet(update_of("refs/heads/agent/b", '2', 64)) + "0000", "allowed"},
      {good + packet(update_of("refs/heads/main")) + "0000", "push_not_allowed acme/app:refs/heads/main"},
      {push_of("refs/tags/agent/a"), "push_not_allowed acme/app:refs/tags/agent/a"},
      {good + packet(update_of("refs/heads/agent/b", '0')) + "0000", "push_not_allowed"},
      {good + packet(update_of("refs/heads/agent/b", '0', 64)) + "0000", "push_not_allowed"}};
  for (const auto& [body, outcome] : cases) EXPECT_EQ(host.outcome(push_head(), body), outcome) << body;
  for (const std::string& body :
       {""s, good, good + "00", good + "0001", good + "0004" + "0000", good + "+000", "0000" + good + "0000",
        push_of("refs/heads/agent/../main"), push_of("refs/heads/agent/a\nb"), push_of("refs/heads/agent//a"),
        push_of("HEAD"), good + good + "0000", good + packet(update_of("refs/heads/agent/b", '2', 41)) + "0000",
        good + packet("shallow x") + "0000",
        packet("push-cert\0"s) + packet(update_of("refs/heads/agent/a")) + "0000"}) {
    EXPECT_EQ(host.outcome(push_head(), body), "cannot_judge") << body;
  }
  EXPECT_EQ(host.outcome(push_head({{"Content_Encoding", "gzip"}}), good + "0000"), "cannot_judge");
}

TEST(Push, IsHeldUntilItsListEndsAndNoLonger) {
  const JudgedHost host({kGitRules});
  const std::string body = push_of("refs/heads/agent/a");
  for (size_t size = 0; size <= body.size(); ++size) {
    const Judgement judgement = host.judge(push_head(), body.substr(0, size), false);
    EXPECT_FALSE(judgement.refusal);
    EXPECT_EQ(judgement.wanted > size, size < body.size() - 4) << size;
  }
  EXPECT_GT(host.judge(push_head(), "0000", false).wanted, 4);
  std::string endless;
  while (endless.size() <= bound::kJudgedBodyBytes)
    endless += packet(update_of("refs/heads/agent/" + std::string(900, 'a')));
  EXPECT_THAT(host.judge(push_head(), endless + "0000", false).refusal.value().detail, HasSubstr("too many refs"));
}

TEST(Push, IsRefusedIfItWouldTakeTooLongToJudge) {
  std::string patterns;
  std::string body;
  for (size_t i = 0; i < 600; ++i) {
    patterns += fmt::format("'acme/app:refs/heads/{}',", i);
    body += packet(update_of("refs/heads/0"));
  }
  EXPECT_EQ(JudgedHost({"git_push = [" + patterns + "]"}).outcome(push_head(), body + "0000"), "cannot_judge");
}

TEST(Push, IsRefusedInTheFormThatItsClientAskedFor) {
  const JudgedHost host({kGitRules});
  const auto reply_to = [&](const std::string& capabilities, int more = 0) {
    std::string body = packet(update_of("refs/heads/main") + '\0' + capabilities);
    while (more-- > 0) body += packet(update_of("refs/heads/agent/a"));
    return host.judge(push_head(), body + "0000").refusal.value().reply;
  };
  const std::string report = packet("unpack ok\n") +
                             packet("ng refs/heads/main namegate: the policy's git_push does not list this ref\n") +
                             "0000";
  EXPECT_EQ(reply_to("report-status").value().body, report);
  EXPECT_EQ(reply_to(" report-status-v2 side-band-64k").value().body, packet('\1' + report) + "0000");
  EXPECT_THAT(reply_to("report-status side-band-64k", 1000).value().body, testing::StartsWith("fff0\1"));
  EXPECT_FALSE(reply_to("side-band-64k"));
}

TEST(LfsBatch, NeedsTheKeyThatItsOperationAsksFor) {
  const JudgedHost host({"git_fetch = ['in']\ngit_push = ['out:refs/heads/a']"});
  const auto batch = [&](const std::string& repository, std::string_view body,
                         const char* type = "application/vnd.git-lfs+json; charset=utf-8") {
    return host.outcome(
        JudgedHost::head("POST /" + repository + ".git/info/lfs/objects/batch", {{"Content-Type", type}}), body);
  };
  EXPECT_EQ(batch("in", R"({"operation":"download"})"), "allowed");
  EXPECT_EQ(batch("in", R"({"operation":"upload"})"), "push_not_allowed in");
  EXPECT_EQ(batch("out", R"({"operation":"download"})"), "fetch_not_allowed out");
  EXPECT_EQ(batch("out", R"({"operation":"upload"})"), "allowed");
  EXPECT_EQ(batch("out", R"({"operation":"upload","ref":{"name":"refs/heads/b"}})"),
            "push_not_allowed out:refs/heads/b");
  for (const auto* body : {R"({"operation":"download","Operation":"upload"})", R"({"operation":"Upload"})", "{}",
                           R"({"operation":"download","operat\u0130on":"upload"})"}) {
    EXPECT_EQ(batch("in", body), "cannot_judge") << body;
  }
  EXPECT_EQ(batch("in", R"({"operation":"download"})", "application/x-www-form-urlencoded"), "cannot_judge");
}

TEST(Push, GoesOnUnderANewPolicyOnlyIfThatStillAllowsIt) {
  const auto goes_on = [](const std::string& before, const std::string& after) {
    const auto grounds = JudgedHost({before}).judge(push_head(), push_of("refs/heads/agent/a")).grounds;
    return still_passes(push_head(), JudgedHost({after}).verdict, grounds);
  };
  EXPECT_TRUE(goes_on(kGitRules, kGitRules));
  EXPECT_TRUE(goes_on(kGitRules, "git_push = ['acme/*:refs/heads/**']"));
  EXPECT_TRUE(goes_on(kGitRules, ""));
  EXPECT_FALSE(goes_on(kGitRules, "git_push = ['acme/app:refs/heads/other']"));
  EXPECT_FALSE(goes_on(kGitRules, "git_fetch = ['acme/app']"));
  EXPECT_FALSE(goes_on(kAnyRequest, kGitRules));  // nobody read its refs
}

TEST(GitRemedy, AllowsTheOneThingAndKeepsWhatAWildcardAllowed) {
  const std::string policy = "[[rule]]\nallow = ['*.w.test']\ngit_fetch = []\ngit_push = ['a:refs/heads/a']\n";
  const auto remedy = [&](Reason reason, const std::string& entry) {
    return remedy_for({.reason = reason,
                       .name = "x.w.test",
                       .port = Port{443},
                       .method = "POST",
                       .path = "/api/graphql",
                       .entry = entry},
                      Matcher(policy_of(policy)));
  };
  EXPECT_EQ(
      toml_of(remedy(Reason::kPushNotAllowed, "b:refs/tags/v1").rule.value()),
      "[[rule]]\nallow = [\"x.w.test:443\"]\ngit_fetch = []\ngit_push = [\"a:refs/heads/a\", \"b:refs/tags/v1\"]\n");
  const Policy more = policy_of(policy + toml_of(remedy(Reason::kMutationNotAllowed, "addComment").rule.value()));
  EXPECT_EQ(text_of(more.rules.at(1).requests.value().at(0)), "POST /api/graphql");
  EXPECT_THAT(remedy(Reason::kPushNotAllowed, "b").words, HasSubstr(R"("b:refs/heads/BRANCH" to `git_push`)"));
  for (const auto* entry : {"b:refs/heads/*", "b:refs/*/a", "b:refs/heads/\\xff", "**:refs/heads/a"}) {
    EXPECT_FALSE(remedy(Reason::kPushNotAllowed, entry).rule) << entry;
  }
}

}  // namespace
}  // namespace ng
