#include <gmock/gmock.h>
#include <malloc.h>

#include "formats/policy_file.h"
#include "resolver/answer.h"
#include "resolver/cache.h"
#include "resolver/query_filter.h"
#include "resolver/upstream_message.h"
#include "tests/unit/core/wire.h"

namespace ng {
namespace {

using wire::a;
using wire::cname;
using namespace std::string_literals;

class Resolving : public testing::Test {
 protected:
  static Query query(const std::string& name) { return *parse_query(write_query(7, *Name::parse(name), Family::kV4)); }

  Vetted vetted(const std::vector<std::string>& answers, const std::vector<std::string>& additional = {}) const {
    return vet(question, read_answer(wire::reply("a.test", answers, additional), question), matcher, host);
  }
  static std::string addresses(const Vetted& result) {
    std::string text;
    for (const Address& address : result.reply.addresses) text += address.text() + " ";
    return text;
  }
  Reason screened(QueryFilter& screen, const std::string& name) const {
    const auto refusal = screen.check(query(name), matcher, host, now);
    return refusal ? refusal->reply.reason : Reason::kAllowed;
  }

  const Question question{*Name::parse("a.test")};
  const Matcher matcher{read_policy(
      {.text = "allow = ['a.test', '*.w.test', '*.v.test']\ndeny = ['bad.test', 'half.test:443', '9.9.9.9']"})};
  const Host host{.routed = {Prefix::parse("0.0.0.0/0")}};
  Time now = Time() + 1h;
};

TEST_F(Resolving, OnlyAddressesAtTheEndOfTheChainCount) {
  const Vetted result = vetted({a("other.test", "2.2.2.2"), a("cdn.test", "1.1.1.1"), cname("a.test", "cdn.test", 7),
                                a("cdn.test", "1.1.1.1"), a("a.test", "4.4.4.4")},
                               {a("cdn.test", "3.3.3.3")});
  EXPECT_EQ(addresses(result), "1.1.1.1 ");
  EXPECT_EQ(result.ttl, 7s);
}

TEST_F(Resolving, PrivateForbiddenAndDeniedAddressesAreWithheld) {
  for (const auto& [address, reason] : {std::pair("10.0.0.1", Reason::kPrivateAddress),
                                        {"169.254.169.254", Reason::kForbiddenAddress},
                                        {"9.9.9.9", Reason::kDenied}}) {
    const Vetted result = vetted({a("a.test", address), a("a.test", "1.1.1.1")});
    EXPECT_EQ(addresses(result), "1.1.1.1 ");
    EXPECT_EQ(result.block->reason, reason);
    EXPECT_EQ(vetted({a("a.test", address)}).reply.rcode, Rcode::kNoError);
  }
}

TEST_F(Resolving, ADenialHoldsAtEveryHop) {
  const auto by_way_of = [&](const std::string& hop) {
    return vetted({cname("a.test", hop), cname(hop, "cdn.test"), a("cdn.test", "1.1.1.1")});
  };
  EXPECT_EQ(by_way_of("bad.test").reply.rcode, Rcode::kNxDomain);
  EXPECT_EQ(by_way_of("half.test").reach.at(0).ports.text(), "80");
}

TEST_F(Resolving, AChainGoesOnInAnotherReplyButNeverInALoop) {
  const Answer first = read_answer(wire::reply("a.test", {cname("a.test", "cdn.test")}), question);
  ASSERT_EQ(first.status, Answer::Status::kUnfinished);
  EXPECT_EQ(read_answer(wire::reply("cdn.test", {a("cdn.test", "1.1.1.1")}), question, first).addresses.size(), 1);
  EXPECT_EQ(read_answer(wire::reply("x.test", {a("cdn.test", "1.1.1.1")}), question, first).addresses.size(), 0);
  EXPECT_EQ(vetted({cname("a.test", "b.test"), cname("b.test", "a.test")}).reply.rcode, Rcode::kServFail);
}

TEST_F(Resolving, ALongChainOfCompressionPointersIsNotFollowed) {
  const auto through = [&](int pointers) {
    const size_t first = wire::reply("a.test", {wire::record("a.test", 10, 0, "")}).size();
    std::string chain = "\xc0\x0c";
    for (int i = 0; i < pointers; ++i) put_number(chain, 0xc000 + first + (size_t{2} * i), 2);
    const std::string fields = a("a.test", "1.1.1.1").substr(question.name.labels().size());
    return addresses(vetted({wire::record("a.test", 10, 0, chain), chain.substr(chain.size() - 2) + fields}));
  };
  EXPECT_EQ(through(200), "1.1.1.1 ");
  EXPECT_EQ(through(300), "");
}

TEST_F(Resolving, SignaturesInAReplyLeaveNothingInMemory) {
  const std::vector<std::string> signatures(100, wire::record("key.test", 250, 0, ""));
  const size_t before = mallinfo2().uordblks;
  for (int i = 0; i < 200; ++i) ASSERT_EQ(addresses(vetted({a("a.test", "1.1.1.1")}, signatures)), "1.1.1.1 ");
  EXPECT_LT(mallinfo2().uordblks, before + (512 << 10));
}

TEST_F(Resolving, EvenAnErrorSaysHowLargeAQueryMayBe) {
  const std::string opt = "\0\0\x29\x10\0\0\0\0\0\0\0"s;
  std::string bytes = write_query(7, question.name, Family::kV4) + opt + opt;
  bytes[11] = 2;
  const Query twice = *parse_query(bytes);
  EXPECT_EQ(twice.fault, Rcode::kFormErr);
  write_reply(twice, {twice.fault}, 0, 512, bytes);
  EXPECT_THAT(bytes, testing::EndsWith("\0\0\x29\x04\xd0\0\0\0\0\0\0"s));
}

TEST_F(Resolving, ATtlIsAlwaysFinite) {
  EXPECT_EQ(vetted({a("a.test", "1.1.1.1", 0x7fffffff)}).ttl, 300s);
  EXPECT_EQ(vetted({a("a.test", "1.1.1.1", 0x80000000)}).ttl, 0s);
}

TEST_F(Resolving, ALabelThatHoldsADotIsNotTwoLabels) {
  const std::string bytes = "\0\7\1\0\0\1\0\0\0\0\0\0\6a.test\0\0\1\0\1"s;
  const auto refusal = QueryFilter(Limits()).check(*parse_query(bytes), matcher, host, now);
  EXPECT_EQ(refusal->reply.rcode, Rcode::kNxDomain);
  EXPECT_EQ(refusal->block->name, "a\\x2etest");
}

TEST_F(Resolving, AFloodUnderOneWildcardLeavesOtherRulesTheirShare) {
  QueryFilter screen(Limits{.wildcard_names = 20, .queries_per_second = 30});
  int passed = 0;
  for (int i = 0; i < 100; ++i) passed += screened(screen, "n" + std::to_string(i) + ".w.test") == Reason::kAllowed;
  EXPECT_EQ(passed, 20);
  for (const char* name : {"a.test", "n0.w.test", "new.v.test"}) EXPECT_EQ(screened(screen, name), Reason::kAllowed);
  now += 1s;
  EXPECT_EQ(screened(screen, "one.w.test"), Reason::kAllowed);
  EXPECT_EQ(screened(screen, "two.w.test"), Reason::kWildcardLimit);
}

TEST_F(Resolving, QueriesPastTheRateFailUntilTimePasses) {
  QueryFilter screen(Limits{.queries_per_second = 1});
  EXPECT_EQ(screened(screen, "a.test"), Reason::kAllowed);
  EXPECT_EQ(screened(screen, "a.test"), Reason::kQueryLimit);
  now += 1s;
  EXPECT_EQ(screened(screen, "a.test"), Reason::kAllowed);
}

TEST_F(Resolving, ACachedReplyEndsWithItsTtl) {
  Cache cache;
  cache.put(question, {{Rcode::kNoError}, now + 5s}, now);
  EXPECT_TRUE(cache.find(question, now + 4s));
  EXPECT_FALSE(cache.find(question, now + 5s));
  EXPECT_FALSE(cache.find({question.name, Family::kV6}, now));
}

TEST_F(Resolving, AReplyThatDoesNotFitIsCutBetweenRecordsAndSaysSo) {
  std::string out;
  write_reply(query("a.test"), {Rcode::kNoError, Reason::kAllowed, std::vector<Address>(100)}, 1, 512, out);
  EXPECT_EQ(out.size(), 12 + 12 + (30 * 16));
  EXPECT_EQ(out[7], 30);
  EXPECT_TRUE(out[2] & 2);
}

}  // namespace
}  // namespace ng
