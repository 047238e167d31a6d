#include "policies/matcher.h"

#include <gmock/gmock.h>

#include <random>

#include "common/error.h"
#include "formats/policy_file.h"
#include "formats/syntax.h"
#include "tests/unit/core/naive.h"

namespace ng {
namespace {

TEST(Targets, ReadEveryFormOfTheGrammar) {
  for (const auto& [written, host, ports] :
       std::vector<std::array<std::string, 3>>{{" API.Example.com. ", "api.example.com", "80,443"},
                                               {"\xef\xbb\xbf*.example.com", "*.example.com", "80,443"},
                                               {"a.test:8000-8010, 443,8011", "a.test", "443,8000-8011"},
                                               {"time.test:123/UDP", "time.test", "123/udp"},
                                               {"HTTPS://a.test/", "a.test", "443"},
                                               {"http://a.test", "a.test", "80"},
                                               {"https://a.test:8443", "a.test", "8443"},
                                               {"B\xc3\xbc"
                                                "cher.test",
                                                "xn--bcher-kva.test", "80,443"},
                                               {"192.0.2.0/24:443", "192.0.2.0/24", "443"},
                                               {"[2001:db8::/48]:443", "2001:db8::/48", "443"},
                                               {"2001:db8::1", "2001:db8::1", "80,443"}}) {
    const Target target = parse_target(written);
    EXPECT_EQ(target.host_text(), host);
    EXPECT_EQ(target.ports.text(), ports);
    EXPECT_EQ(parse_target(target.text()).ports, target.ports);
  }
}

TEST(Targets, SayWhatToWriteInstead) {
  for (const auto& [written, advice] :
       std::vector<std::array<std::string, 2>>{{"*", "any_public_name"},
                                               {".a.test", "*.a.test"},
                                               {"api-*.a.test", "write *.a.test"},
                                               {"https://a.test/simple", "write https://a.test"},
                                               {"a.test/simple", "write a.test"},
                                               {"10.0.0.1/8", "10.0.0.0/8"},
                                               {"a.test:0", "1 to 65535"},
                                               {"a.test:90-80", "write 80-90"},
                                               {"a..test", "single dots"},
                                               {"1.2.3", "not an address"},
                                               {"", "needs a host"},
                                               {"ssh://a.test", "a.test:22"},
                                               {"a.test:1/sctp", "/udp"},
                                               {"https://me@a.test", "host alone"}}) {
    EXPECT_THAT([&text = written] { parse_target(text); }, testing::ThrowsMessage<Error>(testing::HasSubstr(advice)));
  }
}

TEST(Matching, ADefaultVerdictDenies) { EXPECT_FALSE(Verdict().allowed()); }

TEST(Matching, AnAddressRuleOpensPrivateSpaceOnlyFromInsideIt) {
  const auto reason = [](const std::string& target, const char* text) {
    const Address address = *Address::parse(text);
    return Matcher(read_policy({.allow = {target}})).judge(address, Port{443}, classify(address)).reason;
  };
  EXPECT_EQ(reason("0.0.0.0/0", "1.1.1.1"), Reason::kAllowed);
  EXPECT_EQ(reason("0.0.0.0/0", "10.0.0.1"), Reason::kPrivateAddress);
  EXPECT_EQ(reason("0.0.0.0/0", "169.254.169.254"), Reason::kForbiddenAddress);
  EXPECT_EQ(reason("10.0.0.0/8", "10.0.0.1"), Reason::kAllowed);
  EXPECT_EQ(reason("100.64.0.0/10", "100.100.100.200"), Reason::kForbiddenAddress);
  EXPECT_EQ(reason("10.0.0.0/8:22", "10.0.0.1"), Reason::kWrongPort);
}

TEST(Matching, ADeniedAddressIsDeniedInsideAnIpv6OneToo) {
  const Matcher matcher(read_policy({.text = "allow = ['a.test']\ndeny = ['1.1.1.1']"}));
  const auto reason = [&](const char* text) {
    return matcher.reach(*Name::parse("a.test"), *Address::parse(text), AddressClass::kPublic).reason;
  };
  EXPECT_EQ(reason("64:ff9b::1.1.1.1"), Reason::kDenied);
  EXPECT_EQ(reason("64:ff9b::1.1.1.2"), Reason::kAllowed);
}

TEST(Matching, AgreesWithANaiveMatcherInAnyOrderOfRules) {
  size_t allowed = 0;
  for (unsigned seed = 0; seed < 1500; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const naive::Pick pick = [&](size_t choices) { return random() % choices; };
    const Policy policy = naive::policy(pick);
    Policy shuffled = policy;
    std::ranges::shuffle(shuffled.rules, random);
    const Matcher matcher(shuffled);
    for (int i = 0; i < 6; ++i) {
      const Name name = naive::name(pick);
      const Address address = naive::address(pick);
      const std::vector<Name> aliases(pick(2), naive::name(pick));
      const Ports reached = matcher.reach(name, address, classify(address), aliases).ports;
      for (const Port port : naive::kPorts) {
        const auto expected = naive::judge(policy, name, port, address, aliases);
        const Verdict verdict = matcher.judge(name, port, address, classify(address), aliases);
        ASSERT_EQ(verdict.allowed() ? std::optional(verdict.verify) : std::nullopt, expected);
        ASSERT_EQ(reached.contains(port), expected.has_value());
        ASSERT_TRUE(!expected || matcher.judge(name).allowed());
        allowed += expected ? 1 : 0;
      }
    }
  }
  EXPECT_GT(allowed, 1000);
}

}  // namespace
}  // namespace ng
