#include "formats/document.h"
#include "formats/policy_file.h"
#include "formats/preset.h"
#include "formats/syntax.h"
#include "review/diff.h"
#include "tests/unit/policies/reading.h"

namespace ng {
namespace {

std::string refusal(const std::string& text) {
  return error_of([&] { policy_of(text); });
}

std::string repeated(const std::string& text, size_t times) {
  std::string out;
  for (size_t i = 0; i < times; ++i) out += fmt::format(fmt::runtime(text), i);
  return out;
}

TEST(Reader, ReadsEveryKey) {
  const Policy policy = policy_of(R"(version = 1
allow = ["a.test",
         "git.test:22"]
deny = ["no.test"]
[[rule]]
allow = ["m.test"]
why = "Mirror"
phases = ["install"]
private = ["10.20.0.0/16"]
verify = "sni"
requests = ["get /simple/**"]
max_upload = "1.5 MiB"
[[rule]]
any_public_name = true
[secret.Token]
hosts = ["a.test"]
headers = ["X-Key"]
query = ["Key"]
json_fields = ["apiKey"]
foreign_credentials = true
[dns]
max_ttl = "2m"
grace = 7
[limits]
pins = "unlimited"
connections = 2
wildcard_names = 3
queries_per_second = 4
connections_per_second = 5)");
  ASSERT_EQ(policy.rules.size(), 3);
  EXPECT_EQ(policy.rules[0].targets.at(1).line, 3);
  EXPECT_EQ(policy.deny.at(0).ports, Ports::all());
  const Rule& rule = policy.rules[1];
  EXPECT_EQ(rule.why, "Mirror");
  EXPECT_EQ(rule.phases, Lines{"install"});
  EXPECT_EQ(rule.private_ranges.at(0).text(), "10.20.0.0/16");
  EXPECT_EQ(rule.verify, Verify::kSni);
  EXPECT_EQ(text_of(rule.requests.value().at(0)), "GET /simple/**");
  EXPECT_EQ(rule.max_upload, 3 << 19);
  EXPECT_EQ(policy.rules[2].targets.at(0).kind, Target::Kind::kAnyName);
  EXPECT_EQ(policy.rules[2].targets.at(0).ports, Ports::web());
  const Secret& secret = policy.secrets.at(0);
  EXPECT_THAT((Lines{secret.name, secret.headers.at(0), secret.query.at(0), secret.json_fields.at(0)}),
              ElementsAre("Token", "x-key", "Key", "apiKey"));
  EXPECT_TRUE(secret.foreign_credentials);
  EXPECT_EQ(policy.max_ttl, 120s);
  EXPECT_EQ(policy.grace, 7s);
  EXPECT_EQ(policy.limits, (Limits{kUnlimited, 2, 3, 4, 5}));
}

TEST(Reader, KeepsLettersInEveryKindOfString) {
  const Node root = parse_toml(
      "# \u00e9 \"\"\"\na = \"\"\"\u00fc\\\n  \u00e9\U0001f600\"\"\"\nb = '''\\\n\u00e9'''\nc = \"\u00e9\"", "f");
  ASSERT_EQ(root.children.size(), 3);
  EXPECT_EQ(root.children[0].text, "\u00fc\u00e9\U0001f600");
  EXPECT_EQ(root.children[1].text, "\\\n\u00e9");
  EXPECT_EQ(root.children[2].text, "\u00e9");
  EXPECT_EQ(root.children[2].line, 6);
}

TEST(Reader, NamesTheLineTheCauseAndTheFix) {
  const std::string rule = "[[rule]]\nallow = 'a.test'\n";
  const std::vector<std::tuple<std::string, int, std::string>> cases{
      {"\nalow = []", 2, "did you mean \"allow\""},
      {"allowed_hosts = []", 1, "did you mean \"allow\""},
      {rule + "request = []", 3, "did you mean \"requests\""},
      {rule + "deny = []", 3, "move it above"},
      {"future = 1\nversion = 2", 2, "reads version 1"},
      {"allow = []\nAllow = []", 2, "twice"},
      {"allow = []\nallow = []", 2, "each key once"},
      {"allow = [\n'a.test',\n'*']", 3, "any_public_name"},
      {"allow = [443]", 1, "takes strings"},
      {"allow = [\xe2\x80\x9cz.test\xe2\x80\x9d]", 1, "curly quotes"},
      {"# caf\xe9\n", 1, "UTF-8"},
      {"allow = []\nall\u00e9 = []", 2, "U+00E9 cannot stand here"},
      {"allow = 1'\u00e9'", 1, "write TOML"},
      {"allow = \"\"\"a\\\u00e9\"\"\"", 1, "U+00E9 cannot stand here"},
      {"allow =\u00a0[]", 1, "no-break spaces"},
      {"allow = '169.254.169.254:80'", 1, "no policy can open"},
      {"allow = '127.0.0.0/8'", 1, "--host-port"},
      {"presets = 'pipy'", 1, "did you mean \"pypi\""},
      {"presets = 'npm'", 1, "namegate init"},
      {"presets = 'github-raw=m.test'", 1, "takes no mirror"},
      {"presets = 'npm=10.0.0.1'", 1, "under `allow`"},
      {"[[rule]]\nany_public_name = false", 1, "allows nothing"},
      {rule + "private = 'fe80::/10'", 3, "no policy can open"},
      {rule + "requests = []", 3, "is empty"},
      {rule + "phases = []", 3, "is empty"},
      {rule + "verify = 'tls'", 3, "sni, host, address"},
      {rule + "max_upload = '1,5 MB'", 3, "not a size"},
      {rule + "max_upload = -1", 3, "not a size"},
      {rule + "requests = 'GET /**'\nverify = 'address'", 1, "remove one"},
      {"[[rule]]\nallow = 'a.test:53/udp'\nrequests = 'GET /'", 1, "is UDP"},
      {"[[rule]]\nallow = '10.0.0.1'\nrequests = 'GET /'", 1, "is an address"},
      {"[[rule]]\nallow = '10.0.0.1'\nverify = 'host'", 1, "is an address"},
      {"[[rule]]\nallow = '10.0.0.1'\nprivate = '10.0.0.0/8'", 1, "is an address"},
      {"allow = 'b.test'\n[secret.T]\nhosts = 'a.test'", 3, "no rule allows"},
      {"allow = '*.a.test'\n[secret.T]\nhosts = 'a.test'", 3, "no rule allows"},
      {"allow = 'a.test'\n[secret.T]\nhosts = 'a.test:8443'", 3, "no rule allows"},
      {"[secret.T]", 1, "has no host"},
      {"[secret.'A=B']", 1, "named after its variable"},
      {"[dns]\ngrace = 0", 2, "1s"},
      {"[dns]\nmax_ttl = '25h'", 2, "up to a day"},
      {"[limits]\npins = 0", 2, "unlimited"},
  };
  for (const auto& [text, line, words] : cases) {
    EXPECT_THAT(refusal(text), AllOf(testing::StartsWith(fmt::format("p.toml:{}: ", line)), HasSubstr(words))) << text;
  }
}

TEST(Reader, ReadsFilesAsPeopleSaveThem) {
  const std::string clean =
      "allow = [\"b\xc3\xbc"
      "cher.test\"]\n[[rule]]\nallow = [\"b.test\"]\nverify = \"sni\"\n";
  const std::u16string wide =
      u"\ufeffallow = ['b\u00fccher.test'] # \U0001F600\r\n[[rule]]\r\nallow = 'b.test'\r\nverify = 'sni'";
  std::string little;
  std::string big;
  for (const char16_t unit : wide) {
    little += {static_cast<char>(unit), static_cast<char>(unit >> 8)};
    big += {static_cast<char>(unit >> 8), static_cast<char>(unit)};
  }
  const std::string sloppy = " Allow = ' XN--BCHER-KVA.Test. '\r[Rule]\rALLOW = 'b.test'\rVerify = ' SNI'";
  for (const std::string& text : {"\xef\xbb\xbf" + clean, little, big, little.substr(2), sloppy}) {
    EXPECT_THAT(gains(policy_of(clean), policy_of(text)), IsEmpty());
    EXPECT_THAT(gains(policy_of(text), policy_of(clean)), IsEmpty());
  }
  EXPECT_THAT(refusal(little + "x"), HasSubstr("UTF-16"));
}

TEST(Reader, TakesAnAddressInOtherDigitsForAnAddress) {
  for (const char* typed : {"１９２.０.２.１:443", "192.0.2.1\u200b:443"}) {
    EXPECT_EQ(parse_target(typed).kind, Target::Kind::kAddresses) << typed;
    EXPECT_EQ(parse_target(typed).text(), "192.0.2.1:443");
  }
  EXPECT_THROW(parse_target("*.１.２"), Error);
}

TEST(Reader, RefusesMixedLineEndingsAndSaysWhere) {
  EXPECT_THAT(refusal("# one\n# comment\rallow = ['a.test']\n"), HasSubstr("line 1 ends in LF and line 2 in CR;"));
  EXPECT_THAT(refusal("# comment\rallow = ['a.test']\n"), HasSubstr("line 1 ends in CR and line 2 in LF;"));
  EXPECT_THAT(refusal("#\r\n#\r\n#\rallow = []\r\n"), HasSubstr("line 2 ends in CRLF and line 3 in CR;"));
  EXPECT_THAT(refusal("#\r\nallow = []\n"), HasSubstr("line 1 ends in CRLF and line 2 in LF;"));
  EXPECT_THAT(refusal(std::string("\xff\xfe#\0\r\0#\0\n\0", 10)), HasSubstr("mixed line endings"));
  for (const std::string end : {"\n", "\r\n", "\r", "\r\r\n"}) {
    EXPECT_EQ(policy_of("# comment" + end + end + "allow = ['a.test']" + end).rules.at(0).targets.at(0).line, 3);
  }
}

TEST(Reader, RefusesWhatIsPastItsBounds) {
  EXPECT_THAT(refusal(std::string(bound::kPolicyBytes + 1, '\n')), HasSubstr("larger than"));
  EXPECT_THAT(refusal("a = " + std::string(100000, '[')), HasSubstr("levels of nesting"));
  EXPECT_THAT(refusal("[" + repeated("a.", 100000) + "a]"), HasSubstr("levels of nesting"));
  EXPECT_THAT(refusal("a = '''x''''\n" + repeated("'a'.", 100000) + "a = 1"), HasSubstr("levels of nesting"));
  EXPECT_THAT(refusal(repeated("a{}.b = 1\n", 3000)), HasSubstr("dotted keys"));
  EXPECT_THAT(refusal("allow = [" + repeated("'10.0.0.1:1{}',", 300) + "]"), HasSubstr("port lists"));
  EXPECT_THAT(refusal("deny = [" + repeated("'10.0.0.1:1{}',", 300) + "]"), HasSubstr("port lists"));
  EXPECT_THAT(refusal("[[rule]]\nallow = 'a'\nphases = [" + repeated("'p{}',", 65) + "]"), HasSubstr("64 phases"));
  EXPECT_EQ(refusal("# " + std::string(99, '[') + "\nallow = '" + repeated("a.", 99) + "a'"), "no error");
  for (const char* text : {"[\n", "[=]", "[[[a]]]", "a = {=}", "a = 1979-05-27T"})
    EXPECT_THAT(refusal(text), HasSubstr("p.toml"));
}

TEST(Reader, AddsFlagsToTheFile) {
  const Policy policy = read_policy({.text = "[secret.T]\nhosts = 'a.test'",
                                     .allow = {"a.test"},
                                     .presets = {"pypi"},
                                     .secrets = {"T@pypi.org", "U@a.test"}});
  EXPECT_EQ(policy.rules.size(), 2);
  EXPECT_EQ(policy.secrets.at(0).hosts.size(), 2);
  EXPECT_EQ(policy.secrets.at(1).name, "U");
  EXPECT_THAT(error_of([] { read_policy({.allow = {".a.test"}}); }), testing::StartsWith("--allow: "));
  EXPECT_THAT(error_of([] { read_policy({.secrets = {"ghp_real"}}); }),
              AllOf(HasSubstr("NAME@HOST"), testing::Not(HasSubstr("ghp_"))));
  EXPECT_THAT(
      error_of([] { read_policy({.text = "[[rule]]\nallow = 'a'\nphases = ['install', 'test']", .phase = "instal"}); }),
      HasSubstr("install, test"));
}

// The ports on which the name may be reached at 10.0.0.1.
std::string private_ports(const PolicySource& source, const char* name) {
  const Matcher matcher(read_policy(source), source.phase);
  const Address address = *Address::parse("10.0.0.1");
  const Ports ports = matcher.reach(*Name::parse(name), address, AddressClass::kPrivate).ports;
  for (const uint16_t port : {22, 80, 443, 5432}) {
    EXPECT_EQ(matcher.judge(*Name::parse(name), {port}, address, AddressClass::kPrivate).allowed(),
              ports.contains({port}));
  }
  return ports.text();
}

TEST(PrivateFlag, AddsARangeAndAllowsOnlyWhatNoRuleNames) {
  const std::vector<std::array<const char*, 3>> cases{
      {"", "a.b.test=10.0.0.0/8", "80,443"},
      {"", "a.b.test:5432=fd00::/8, 10.0.0.1", "5432"},
      {"", "a.b.test=10.1.0.0/16", ""},
      {"allow = 'a.b.test:22,5432'", "a.b.test=10.0.0.0/8", "22,5432"},
      {"allow = 'a.b.test:20-5432'", "a.b.test:5432=10.0.0.0/8", "5432"},
      {"allow = '*.test'", "a.b.test:22,443=10.0.0.0/8", "22,443"},
      {"allow = '*.test'", "c.b.test=10.0.0.0/8", ""},
      {"allow = 'c.b.test'", "*.b.test=10.0.0.0/8", ""},
      {"[[rule]]\nallow = 'a.b.test'\nphases = 'install'", "a.b.test=10.0.0.0/8", ""},
      {"deny = ['a.b.test:80']", "*.test=10.0.0.0/8", "443"},
  };
  for (const auto& [text, flag, ports] : cases) {
    EXPECT_EQ(private_ports({.text = text, .privates = {flag}}, "a.b.test"), ports) << text << " " << flag;
  }
  const Matcher preset(read_policy({.presets = {"pypi=m.test/simple/"}, .privates = {"m.test:443=10.0.0.0/8"}}));
  EXPECT_FALSE(passes(preset, "m.test", "POST", "/upload"));
}

TEST(PrivateFlag, SaysWhatIsWrong) {
  for (const auto& [flag, words] : {std::pair("a.test", "TARGET=CIDR"),
                                    {"10.0.0.1=10.0.0.0/8", "--allow 10.0.0.1"},
                                    {"a.test=127.0.0.1", "--host-port"},
                                    {"localhost=10.0.0.1", "--host-port"},
                                    {"a.test=169.254.0.0/16", "no policy can open"},
                                    {"=10.0.0.1", "needs a host"}}) {
    const PolicySource source{.privates = {flag}};
    EXPECT_THAT(error_of([&] { read_policy(source); }), AllOf(testing::StartsWith("--private: "), HasSubstr(words)));
  }
}

TEST(Presets, AllLoadAndLimitRequestsOnEveryHost) {
  for (const std::string& name : preset_names()) {
    const Preset preset = find_preset(name);
    EXPECT_FALSE(preset.why.empty() || preset.date.empty()) << name;
    EXPECT_EQ(preset.rules.empty(), name == "npm" || name == "apt" || name == "conda") << name;
    const Matcher matcher(read_policy({.presets = {preset.rules.empty() ? name + "=m.test" : name}}));
    for (const Rule& rule : matcher.policy().rules) {
      for (const RequestPattern& pattern : rule.requests.value()) {
        const bool reads = pattern.method() == "GET" || pattern.method() == "HEAD";
        EXPECT_TRUE(reads || (pattern.method() == "POST" && !text_of(pattern).ends_with("**"))) << text_of(pattern);
      }
    }
  }
}

TEST(Presets, AllowDownloadsAndInferenceOnly) {
  const Matcher matcher(read_policy({.presets = {"github-git", "gemini", "anthropic", "go"}}));
  EXPECT_TRUE(passes(matcher, "github.com", "POST", "/o/r.git/git-upload-pack"));
  EXPECT_FALSE(passes(matcher, "github.com", "POST", "/o/r.git/git-receive-pack"));
  EXPECT_TRUE(
      passes(matcher, "generativelanguage.googleapis.com", "POST", "/v1beta/models/m:streamGenerateContent?alt=sse"));
  EXPECT_FALSE(passes(matcher, "generativelanguage.googleapis.com", "POST", "/upload/v1beta/files"));
  EXPECT_TRUE(passes(matcher, "api.anthropic.com", "POST", "/v1/messages?beta=true"));
  EXPECT_FALSE(passes(matcher, "api.anthropic.com", "POST", "/v1/files"));
  EXPECT_FALSE(passes(matcher, "storage.googleapis.com", "GET", "/a-strangers-bucket/x"));
}

TEST(Presets, AMirrorReplacesTheHostsAndItsPathBoundsTheRequests) {
  const Matcher matcher(read_policy({.presets = {"npm=https://n.test:8443/repo/npm/", "pypi=p.test/repo/py/simple/"}}));
  EXPECT_TRUE(passes(matcher, "n.test", "GET", "/repo/npm/@scope%2fname", 8443));
  EXPECT_TRUE(passes(matcher, "n.test", "POST", "/repo/npm/-/npm/v1/security/advisories/bulk", 8443));
  EXPECT_FALSE(passes(matcher, "n.test", "PUT", "/repo/npm/name", 8443));
  EXPECT_FALSE(passes(matcher, "n.test", "GET", "/repo/other/name", 8443));
  EXPECT_TRUE(passes(matcher, "p.test", "GET", "/repo/py/packages/a.whl"));
  EXPECT_FALSE(passes(matcher, "pypi.org", "GET", "/simple/"));
}

TEST(RequestPath, RefusesWhatAServerCouldReadAnotherWay) {
  for (const char* target :
       {"",           "*",          "a",           "/a/../b",  "/%2e/", "/a/..",  "/%2e%2E/a",    "/.%2e",
        "/a/..;x/b",  "/..%3bx",    "/a%2f..%2fb", "/a%2F.",   "/a\\b", "/a%5cb", "/%252e%252e/", "/a%252fb",
        "/%25252e",   "/%25%32%65", "/a%00",       "/a%0d%0a", "/a\tb", "/a b",   "/a#b",         "/%c0%ae",
        "/%e0%80%ae", "/%u002e",    "/%",          "/%2",      "/%zz",  "/%-1",   "/..%20/"}) {
    EXPECT_FALSE(RequestPath::parse(target)) << target;
  }
  for (const char* target :
       {"/", "/.well-known/a..b", "/a?x=../%zz", "/a_1%253a2.deb", "/caf%c3%a9", "/a//b", "/a;v=1", "/100%25"}) {
    EXPECT_TRUE(RequestPath::parse(target)) << target;
  }
  EXPECT_THAT(RequestPath::parse("/@s%2Fn/%61/").value().segments(), ElementsAre("@s/n", "a", ""));
}

TEST(RequestPattern, MatchesBySegment) {
  const std::vector<std::tuple<const char*, const char*, bool>> cases{
      {"/a/**", "/a", true},      {"/a/**", "/a/", true},     {"/a/**", "/a/b/c", true},   {"/a/**", "/ab", false},
      {"/a/**", "/a%2fb", false}, {"/a/*", "/a/b%2fc", true}, {"/a/*", "/a/", false},      {"/a/*", "/a/b/c", false},
      {"/a", "/a/", false},       {"/a", "/A", false},        {"/a", "/%61?q", true},      {"/**/z", "/z/z/a/z", true},
      {"/**/z", "/z/a", false},   {"/*:go", "/m:go", true},   {"/*:go", "/m:gone", false}, {"/a*a", "/a", false},
  };
  for (const auto& [pattern, path, matches] : cases) {
    EXPECT_EQ(parse_pattern(std::string("GET ") + pattern).matches("GET", RequestPath::parse(path).value()), matches)
        << pattern << " " << path;
  }
  for (const char* method : {"POST", "get", "HEAD"})
    EXPECT_FALSE(parse_pattern("GET /").matches(method, *RequestPath::parse("/")));
  for (const char* text : {"/a", "GET", "GET a", "GET,HEAD /", "GET /a?b", "GET /../a", "GET /a**", "GET /%2A"}) {
    EXPECT_THROW(parse_pattern(text), Error) << text;
  }
}

}  // namespace
}  // namespace ng
