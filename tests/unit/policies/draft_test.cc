#include "formats/import.h"
#include "formats/policy_file.h"
#include "formats/spelling.h"
#include "formats/syntax.h"
#include "review/learn.h"
#include "review/sbom.h"
#include "tests/unit/policies/reading.h"

namespace ng {
namespace {

// Each target of the imported policy, with its phase and requests.
Lines imported(const std::string& format, const std::string& text, bool allow_wider = false) {
  const Policy policy = policy_of(import_allowlist(text, {.format = format, .allow_wider = allow_wider}).policy);
  Lines lines;
  for (const Rule& rule : policy.rules) {
    for (const Target& target : rule.targets) {
      lines.push_back(target.text() + (rule.phases.empty() ? "" : " in " + rule.phases[0]) +
                      (rule.requests ? " " + text_of(rule.requests->at(0)) : ""));
    }
  }
  for (const Target& target : policy.deny) lines.push_back("deny " + target.text());
  return lines;
}

TEST(Import, KeepsHardenRunnersJobsApart) {
  const std::string workflow = R"(jobs:
  build:
    steps:
      - with:
          allowed-endpoints: >
            a.test:443
            *.b.test:80
  Deploy:
    steps: [{with: {allowed-endpoints: "c.test:22"}}])";
  EXPECT_THAT(imported("harden-runner", workflow),
              ElementsAre("a.test:443 in build", "*.b.test:80 in build", "c.test:22 in deploy"));
  const Import one = import_allowlist(workflow, {.format = "harden-runner", .group = "build"});
  EXPECT_EQ(one.entries.at(1).line, 7);
  EXPECT_THAT(policy_of(one.policy).rules.at(0).phases, IsEmpty());
}

TEST(Import, TakesOnlyTheSquidAclsThatAreAllowed) {
  EXPECT_THAT(imported("squid", R"(acl ok dstdomain .a.test \
  b.test
acl idle dstdomain idle.test
acl bad dstdomain no.a.test
acl reads method GET
acl docs dstdomain docs.test
acl late dstdomain late.test
acl SSL_ports port 443
http_access deny CONNECT !SSL_ports
http_access deny bad
http_access allow localnet ok # ours
http_access allow docs reads
http_access allow !idle
http_access deny all
http_access allow late)"),
              ElementsAre("a.test", "*.a.test", "b.test", "deny no.a.test"));
  EXPECT_THAT(imported("squid", "acl s port 443\nacl a dstdomain a.test\nhttp_access deny !s\nhttp_access allow a"),
              ElementsAre("a.test:443"));
  EXPECT_THAT(imported("squid",
                       "acl a dstdomain a.test\nacl b dstdomain b.test\nhttp_access deny !a\nhttp_access allow "
                       "b\nhttp_access allow all"),
              ElementsAre("a.test"));
  EXPECT_THAT(imported("squid", "acl u url_regex x\nacl a dstdomain a.test\nhttp_access deny u\nhttp_access allow a"),
              IsEmpty());
}

TEST(Import, ReadsBareNamesAsEachToolDoes) {
  EXPECT_THAT(imported("dnsmasq",
                       "server=192.0.2.1\nserver=/a.test/192.0.2.1#53\naddress=/no.a.test/\naddress=/test/\naddress=/#/"
                       "\nserver=/#/192.0.2.1"),
              ElementsAre("a.test", "*.a.test", "deny no.a.test", "deny *.no.a.test"));
  EXPECT_THAT(imported("gh-aw-firewall", "a.test, https://b.test # c.test\n*.d.test,api-*.e.test"),
              ElementsAre("a.test", "*.a.test", "b.test:443", "*.b.test:443", "*.d.test"));
  EXPECT_THAT(imported("sandbox-runtime", R"({"filesystem": {"allowWrite": ["x.test"]},
	"network":{"allowedDomains":["a.test","*.b.test"],"deniedDomains":["no.b.test"]}})"),
              ElementsAre("a.test", "*.b.test", "deny no.b.test"));
}

TEST(Import, WidensOnlyWhenTold) {
  const std::string cilium = R"(spec:
  egress:
  - toEndpoints: [{matchLabels: {k8s-app: kube-dns}}]
    toPorts: [{ports: [{port: "53"}], rules: {dns: [{matchPattern: "*"}]}}]
  - toFQDNs: [{matchName: a.test}, {matchPattern: "*.b.test"}, {matchPattern: "**.c.test"}, {matchPattern: "*"}]
    toPorts: [{ports: [{port: "443", protocol: TCP}]}]
  - toFQDNs: [{matchName: d.test}]
    toPorts: [{ports: [{port: "80", protocol: TCP}], rules: {http: [{method: GET}]}}])";
  EXPECT_THAT(imported("cilium", cilium), ElementsAre("a.test:443", "*.c.test:443"));
  EXPECT_THAT(imported("cilium", cilium, true), ElementsAre("a.test:443", "*.b.test:443", "*.c.test:443", "d.test:80"));
  EXPECT_THAT(error_of([] {
                imported("sandbox-runtime", R"({"allowedDomains": ["*.a.test"], "deniedDomains": ["x*.a.test"]})");
              }),
              HasSubstr("cannot be carried over"));
}

TEST(Import, KeepsAPathOfAPlainList) {
  EXPECT_THAT(imported("list",
                       "\xef\xbb\xbfPython hosts:\r\n- A.test:80,443\r\nhttps://b.test/*\r\nhttps://c.test/org/*\r\n"
                       "https://a.test/x\r\nhttps://d.test/?id=1\r\n0.0.0.0 ads.test\r\n.e.test\r\n*\r\n"),
              ElementsAre("a.test:80,443", "b.test:443", "*.e.test", "c.test:443 * /org/**"));
}

// "ENTRY: NOTE" for each one that is skipped.
Lines skipped(const std::string& format, const std::string& text) {
  Lines lines;
  for (const Imported& entry : import_allowlist(text, {.format = format}).entries) {
    if (entry.fit == Imported::Fit::kSkipped) lines.push_back(entry.text + ": " + entry.note);
  }
  return lines;
}

TEST(Import, ReadsOnlyTheNetworkOfAnAgenticWorkflow) {
  const std::string workflow = R"(---
description: Does the build, test, and release
network:
  allowed: [defaults, a.test, "https://*.b.test"]
  blocked: [no.a.test]
imports: [shared/more.md]
---
# Task: look at c.test, io, security
)";
  EXPECT_THAT(imported("gh-aw-firewall", workflow),
              ElementsAre("a.test", "*.a.test", "*.b.test:443", "deny no.a.test", "deny *.no.a.test"));
  EXPECT_THAT(skipped("gh-aw-firewall", workflow), ElementsAre(HasSubstr("defaults: "), HasSubstr("shared/more.md")));
  EXPECT_THAT(imported("gh-aw-firewall", R"({"network": {"allowDomains": ["a.test"], "blockDomains": ["*.n.test"]}})"),
              ElementsAre("a.test", "*.a.test", "deny *.n.test", "deny n.test"));
  const auto refusal = [](const std::string& text) { return error_of([&] { imported("gh-aw-firewall", text); }); };
  EXPECT_THAT(refusal("on: push\nname: a.test, b.test"), HasSubstr("no `network` key"));
  EXPECT_THAT(refusal("network: {allowed: [a.test], blocked: [python]}"), HasSubstr("cannot be carried over"));
  EXPECT_THAT(imported("gh-aw-firewall", "network: {allowed: [a.test]}\nargs: [--allow-urls, x]"), IsEmpty());
}

TEST(Import, NeverMakesARuleOfProse) {
  EXPECT_THAT(imported("gh-aw-firewall", "Does the build, test, and docs.test, README.md\nio, a.test\ne.g.\nsecurity."),
              ElementsAre("a.test", "*.a.test"));
  EXPECT_THAT(imported("list", "e.g.\n; old.test\nallow:\n- a.test\ndeny:\n- b.test\n[more]\nc.test"),
              ElementsAre("a.test", "c.test"));
  const std::string folded = "allowed-endpoints: >\n  a.test:443 TODO\n  # was old.test:443\n  b.test:443 #c.test\n";
  EXPECT_THAT(imported("harden-runner", folded), ElementsAre("a.test:443", "b.test:443"));
  EXPECT_THAT(skipped("harden-runner", folded),
              ElementsAre("TODO: text, not a host", "old.test:443: it is in a comment", "c.test: it is in a comment"));
}

TEST(Import, ListsExpressionsAndMakesNoRuleOfThem) {
  const std::vector<std::pair<std::string, std::string>> files{
      {"harden-runner", "allowed-endpoints: ${{ vars.HOSTS || 'x.test' }}"},
      {"list", "a.test {{ vars.hosts }}"},
      {"list", "a.test\nhttps://b.test/$ORG/"},
      {"gh-aw-firewall", "${{ join(vars.a, vars.b, vars.c) }}"},
      {"squid", "acl a dstdomain a.test <%= node.hosts %>\nhttp_access allow a"},
      {"dnsmasq", "server=/{{ a | join('/b.test/') }}/192.0.2.1"},
      {"sandbox-runtime", R"({"allowedDomains": ["a.test", "${HOST}"]})"},
      {"cilium", "spec: {egress: [{toFQDNs: [{matchName: a.test}, {matchName: {{ .Values.host }} }]}]}"},
  };
  for (const auto& [format, text] : files) {
    const bool alone = text.find("a.test") == std::string::npos;
    EXPECT_EQ(imported(format, text), alone ? Lines{} : Lines{"a.test"}) << text;
    EXPECT_THAT(skipped(format, text).at(0), HasSubstr("an expression that cannot be read")) << text;
  }
  EXPECT_THAT(error_of([] { imported("harden-runner", "denied-endpoints: ${{ vars.NO }}"); }),
              HasSubstr("cannot be carried over"));
}

TEST(Import, TakesClaudeCodesWebFetchRules) {
  const std::string settings = R"json({"sandbox": {"network": {"allowedDomains": ["a.test"], "httpProxyPort": 1}},
    "permissions": {"allow": ["Bash(ls)", "WebFetch(domain:*.b.test)", "WebFetch"],
      "ask": ["WebFetch(domain:ask.b.test)"], "deny": ["WebFetch(domain:no.b.test)"]}})json";
  EXPECT_THAT(imported("sandbox-runtime", settings),
              ElementsAre("a.test", "*.b.test", "deny ask.b.test", "deny no.b.test"));
  EXPECT_THAT(skipped("sandbox-runtime", settings), ElementsAre(HasSubstr("WebFetch: "), HasSubstr("httpProxyPort")));
}

TEST(Import, TakesNothingThatSquidAllowsOnlyUnderAnIf) {
  EXPECT_THAT(imported("squid",
                       "acl a dstdomain a.test\nacl b dstdomain b.test\nif ${process_number} = 1\nhttp_access allow "
                       "b\nendif\nhttp_access allow a"),
              ElementsAre("a.test"));
}

TEST(Import, RefusesHostileYaml) {
  std::string bomb = "a0: &a0 [x, x]\n";
  for (int i = 1; i < 25; ++i) bomb += fmt::format("a{0}: &a{0} [*a{1}, *a{1}, *a{1}]\n", i, i - 1);
  for (const std::string& text : {bomb, std::string(100000, '[')}) {
    EXPECT_THAT(error_of([&] { imported("cilium", text); }), HasSubstr("too large or too deeply nested"));
  }
}

TEST(LogRecord, IsReadRightOrNotAtAll) {
  const auto read = [](std::string_view time, std::string_view more = "") {
    return LogRecord::parse(fmt::format(R"({{"v":1,"verdict":"deny","time":"{}"{}}})", time, more));
  };
  EXPECT_EQ(read("1970-01-02T00:00:01.999Z").value().time, 86401);
  EXPECT_EQ(read("1970-01-02 05:30:01+05:30").value().time, 86401);
  EXPECT_FALSE(read("1970-01-02T00:00:01"));
  EXPECT_FALSE(read("1970-01-02T00:00:01Z", R"(,"bytes_sent":"5")"));
}

LogRecord flow(const char* name, uint16_t port, const char* method = "", const char* path = "") {
  return {.allowed = true,
          .layer = port ? "tls" : "dns",
          .name = name,
          .method = method,
          .path = path,
          .address = Address(),
          .port = Port{port}};
}

Learner::Lesson learned(const std::vector<LogRecord>& records, const PolicySource& known = {}) {
  Learner learner(known, true);
  for (const LogRecord& record : records) learner.add(record);
  return learner.lesson();
}

Lines values_of(const std::vector<Item>& items) {
  Lines values;
  for (const Item& item : items) values.push_back(item.value);
  return values;
}

TEST(Learn, WritesExactNamesAndThePortsUsed) {
  LogRecord refused = flow("inside.test", 0);
  refused.allowed = false;
  refused.reason = "private_address";
  const auto lesson = learned({flow("a.test", 0), flow("a.test", 443), flow("a.test", 22), flow("b.test", 0), refused});
  EXPECT_THAT(values_of(lesson.allow), ElementsAre("a.test:22,443", "b.test:443"));
  EXPECT_THAT(lesson.missed, ElementsAre("inside.test (private_address)"));
}

TEST(Learn, FoldsIntoAPresetOnlyIfItAddsNoHostAndPassesEveryRequest) {
  const LogRecord index = flow("pypi.org", 443, "GET", "/simple/a/");
  const LogRecord file = flow("files.pythonhosted.org", 443, "GET", "/a.whl");
  EXPECT_THAT(values_of(learned({index, file}).presets), ElementsAre("pypi"));
  EXPECT_THAT(learned({index, file}).allow, IsEmpty());
  EXPECT_THAT(learned({index}).presets, IsEmpty());
  EXPECT_THAT(learned({index, file, flow("pypi.org", 443, "POST", "/pypi")}).presets, IsEmpty());
  EXPECT_THAT(learned({index, file, flow("pypi.org", 80)}).presets, IsEmpty());
  EXPECT_THAT(learned({index, flow("files.pythonhosted.org", 443)}).presets, IsEmpty());
}

TEST(Learn, AddsToAFileAndKeepsTheRest) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"allow = [ # ours\n  'a.test' # first\n]\n", "allow = [ # ours\n  \"b.test:443\",\n  'a.test' # first\n]\n"},
      {"Allow = 'a.test' # one\r\n", "Allow = [\r\n  \"b.test:443\",\r\n  'a.test'] # one\r\n"},
      {"version = 1\n\n# mine\n[[rule]]\nallow = 'a.test'",
       "version = 1\n\nallow = [\n  \"b.test:443\",\n]\n\n# mine\n[[rule]]\nallow = 'a.test'\n"},
  };
  for (const auto& [before, after] : cases)
    EXPECT_EQ(learned({flow("a.test", 443), flow("b.test", 443)}, {.text = before}).text, after);
  const Policy phased = policy_of(
      learned({flow("b.test", 443)}, {.text = "[[rule]]\nallow = 'a.test'\nphases = 'p'", .phase = "p"}).text);
  EXPECT_EQ(phased.rules.at(1).phases, Lines{"p"});
}

TEST(Learn, ProposesNothingQuietAndNothingFromANote) {
  LogRecord note = flow("noted.test", 443);
  note.reason = "note";
  note.detail = "why";
  LogRecord cut = flow("cut.test", 443);
  cut.reason = "cut_short";
  const auto lesson = learned({flow("a.t.test", 0), flow("a.t.test", 443), flow("p.test", 0), flow("p.test", 443),
                               flow("p.test", 22), note, cut},
                              {.text = "quiet = ['*.t.test', 'p.test:443']"});
  EXPECT_THAT(values_of(lesson.allow), ElementsAre("cut.test:443", "p.test:22"));
  EXPECT_THAT(lesson.missed, ElementsAre("noted.test:443 (why)"));
}

TEST(Learn, MakesNoRuleOfWhatALockFileRefused) {
  LogRecord refused = flow("pypi.org", 443, "POST", "/simple/a/");
  refused.allowed = false;
  refused.reason = "not_in_lock";
  LogRecord named = refused;
  named.package = "pkg:pypi/a@1";
  const auto lesson = learned({refused, named}, {.text = "presets = ['pypi']"});
  EXPECT_EQ(lesson.text, "presets = ['pypi']");
  EXPECT_THAT(lesson.missed, ElementsAre("POST pypi.org:443/simple/a/ (not_in_lock)",
                                         "POST pypi.org:443/simple/a/ (not_in_lock: pypi:a@1)"));
}

TEST(Summary, KeepsAHashMismatchAfterAFloodOfOtherBlocks) {
  Summary summary;
  for (size_t i = 0; i < bound::kReportRows; ++i)
    summary.blocks.emplace_hint(summary.blocks.end(), Summary::Incident{{fmt::format("{:06}", i)}}, Summary::Tally{});
  summary.add({.reason = "not_allowed"});
  summary.add({.reason = "hash_mismatch", .package = "pkg:npm/a@1"});
  EXPECT_THAT(summary.mismatched, ElementsAre("pkg:npm/a@1"));
  EXPECT_THAT(sbom_gaps(summary), ElementsAre("Records past this report's size: 1."));
}

TEST(Learn, LeavesTheConditionsOfAKnownHostInForce) {
  const Matcher matcher(read_policy(Learner({.text = "presets = 'pypi'"}, true).source()));
  EXPECT_FALSE(passes(matcher, "pypi.org", "POST", "/"));
  EXPECT_TRUE(passes(matcher, "api.github.com", "POST", "/graphql"));
  EXPECT_TRUE(matcher.judge(*Name::parse("api.github.com"), {443}).limits_requests());
}

}  // namespace
}  // namespace ng
