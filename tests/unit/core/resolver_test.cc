#include <fmt/format.h>
#include <gmock/gmock.h>
#include <malloc.h>

#include <cmath>

#include "formats/policy_file.h"
#include "resolver/answer.h"
#include "resolver/cache.h"
#include "resolver/host_names.h"
#include "resolver/query_filter.h"
#include "resolver/upstream_message.h"
#include "sandbox/name_files.h"
#include "tests/unit/core/wire.h"

namespace ng {
namespace {

using wire::a;
using wire::cname;
using namespace std::string_literals;

class Resolving : public testing::Test {
 protected:
  static Query query(const std::string& name) { return *parse_query(write_query(7, *Name::parse(name), Family::kV4)); }

  // A name of this length under *.w.test.
  static std::string invented(int number, size_t length) {
    std::string name = fmt::format("{:04}", number);
    while (name.size() < length - 7) name += name.size() % 60 == 59 ? '.' : 'x';
    return name + ".w.test";
  }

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
  for (int i = 0; i < 100; ++i) passed += screened(screen, invented(i, 249)) == Reason::kAllowed;
  EXPECT_EQ(passed, 20);
  for (const std::string& name : {"a.test"s, invented(0, 249), "new.v.test"s}) {
    EXPECT_EQ(screened(screen, name), Reason::kAllowed);
  }
  now += 1s;
  EXPECT_EQ(screened(screen, invented(100, 249)), Reason::kAllowed);
  EXPECT_EQ(screened(screen, invented(101, 249)), Reason::kWildcardLimit);
}

TEST_F(Resolving, NamesOfAnyLengthCarryNoMoreThanTheManualSays) {
  for (const size_t length : {12, 20, 60, 130, 253}) {
    QueryFilter screen(Limits{});
    int count = 0;
    const auto bytes_that_pass = [&] {
      const int before = count;
      while (count < 9000 && screened(screen, invented(count, length)) == Reason::kAllowed) ++count;
      return (count - before) * static_cast<double>(length) * std::log2(39.0) / 8;
    };
    EXPECT_THAT(bytes_that_pass(), testing::AllOf(testing::Gt(36 << 10), testing::Le(42 << 10))) << length;
    now += 100s;
    EXPECT_LE(bytes_that_pass(), 167 * 101) << length;
  }
}

TEST_F(Resolving, ServiceLabelsAreOfOneFormAndChargedLikeAWildcards) {
  const Matcher listing(read_policy({.text = "[[rule]]\nallow = 'a.test'\nrecords = 'SRV'"}));
  QueryFilter screen(Limits{.wildcard_names = 1});
  const auto passes = [&](const std::string& name, uint16_t type = 33) {
    return !screen.check(*parse_query(write_query(7, *Name::parse(name), type)), listing, host, now);
  };
  for (const char* name : {"x._tcp.a.test", "_x._y.a.test", "_x._x._tcp.a.test", "_x._tcp.x.a.test"}) {
    EXPECT_FALSE(passes(name)) << name;
  }
  EXPECT_FALSE(passes("_x._tcp.a.test", 1) || passes("_x._tcp.a.test", 16));
  int passed = 0;
  for (int i = 100; i < 200; ++i) passed += passes("_s" + std::to_string(i) + "._tcp.a.test");
  EXPECT_EQ(passed, 13);
  EXPECT_TRUE(passes("a.test") && passes("_s100._tcp.a.test"));
}

TEST_F(Resolving, OnlyAnAllowedAliasIsShownAndWithItsOwnPorts) {
  const Vetted hidden = vetted({cname("a.test", "cdn.test"), a("cdn.test", "1.1.1.1")});
  EXPECT_TRUE(hidden.reply.canonical.empty() && hidden.canonical_reach.empty());
  const Vetted shown = vetted({cname("a.test", "x.w.test"), cname("x.w.test", "half.test"), a("half.test", "1.1.1.1")});
  EXPECT_EQ(shown.reply.canonical.text(), "x.w.test");
  EXPECT_EQ(shown.canonical_reach.at(0).ports.text(), "80");
  EXPECT_EQ(shown.hops, 1);
}

TEST_F(Resolving, EveryNameOfAHostsFileIsFoundAndNoOther) {
  std::string text = "::1 n7.test\n1.1.1.1 first.test alias.test\n2.2.2.2 second.test alias.test\n";
  for (int i = 0; i < 300; i += 2)
    text += fmt::format("10.0.0.{0} n{1} n{1}.test\n1.0.{2}.{0} many\n", i % 256, i, i / 256);
  const HostNames names{.hosts = index_hosts(text)};
  const auto found = [&](const std::string& name) { return names.find({*Name::parse(name)}); };
  for (int i = 0; i < 300; ++i) {
    EXPECT_EQ(found(fmt::format("n{}", i)).has_value(), i % 2 == 0) << i;
    EXPECT_FALSE(found(fmt::format("n{}.tes", i)));
  }
  EXPECT_EQ(found("n298.test")->addresses.at(0).text(), "10.0.0.42");
  EXPECT_EQ(found("n298.test")->first_on_line.text(), "n298");
  EXPECT_THAT(found("n7.test")->addresses, testing::IsEmpty());
  EXPECT_TRUE(found("alias.test")->first_on_line.empty());
  EXPECT_EQ(found("many")->addresses.size(), 150);
  EXPECT_FALSE(found("a") || found("z") || HostNames().find(question));
}

TEST(SearchList, IsTheLastThatIsWrittenOrElseTheMachinesDomain) {
  EXPECT_EQ(parse_search_list("search a.test\r\ndomain b.test c.test\r\noptions rotate ndots:3\r\n", "m.d.test").text(),
            "search b.test\noptions ndots:3\n");
  EXPECT_EQ(parse_search_list("#search a.test", "m.d.test").text(), "search d.test\n");
  EXPECT_EQ(parse_search_list("search .", "m.d.test").text(), "search .\n");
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
