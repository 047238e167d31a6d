#include <gtest/gtest.h>

#include <set>

#include "common/error.h"
#include "formats/policy_file.h"
#include "gate/recent_notices.h"
#include "policies/admission.h"
#include "resolver/invented.h"

namespace ng {
namespace {

Name nth_name(size_t number) { return *Name::parse(fmt::format("n{}.test", number)); }

TEST(InventedAddresses, EachStandsForOneNameEvenWhenAllAreUsedUp) {
  InventedAddresses invented;
  std::set<Address> given;
  for (size_t i = 0; i < bound::kInventedNames; ++i) {
    for (const Family family : kFamilies) {
      const Address address = invented.give(nth_name(i), family).value();
      ASSERT_TRUE(given.insert(address).second && address.family() == family);
      ASSERT_EQ(classify(address), AddressClass::kPrivate);
      ASSERT_EQ(*invented.name_at(address), nth_name(i));
    }
  }
  EXPECT_FALSE(invented.give(nth_name(bound::kInventedNames), Family::kV4));
  EXPECT_EQ(invented.give(nth_name(0), Family::kV4), Address::parse("247.0.0.1"));
}

TEST(InventedAddresses, NoOtherAddressHasAName) {
  InventedAddresses invented({Prefix::parse("10.1.2.4/30"), Prefix::parse("fd00::/64")});
  for (size_t i = 0; i < 4; ++i) EXPECT_EQ(invented.give(nth_name(i), Family::kV6).has_value(), i < 3);
  for (const char* text : {"10.1.2.4", "10.1.2.8", "10.1.3.5", "fd00::", "fd00::4", "fd00:1::1", "::ffff:10.1.2.5"}) {
    EXPECT_EQ(invented.name_at(*Address::parse(text)), nullptr) << text;
  }
}

TEST(MayAsk, OnlyAboutWhatThePolicyLeavesOpen) {
  const Matcher matcher(read_policy({.text = R"(
    allow = ["plain.test:443"]
    deny = ["denied.test", "half.test:22"]
    quiet = ["*.noise.test"]
    rule = [{allow = "checked.test:443", requests = "GET /"}, {allow = "capped.test:443", max_upload = 9}])"}));
  const auto asks = [&](const char* name, std::optional<Port> port) {
    return may_ask(matcher, *Name::parse(name), port);
  };
  for (const char* name : {"new.test", "half.test", "metadata.example.com"}) {
    EXPECT_TRUE(asks(name, std::nullopt) && asks(name, Port{443})) << name;
    EXPECT_FALSE(asks(name, Port{443, Protocol::kUdp})) << name;
  }
  for (const char* name : {"denied.test", "a.noise.test", "checked.test", "capped.test", "a.localhost", "metadata",
                           "metadata.google.internal", "metadata.goog", "instance-data.ec2.internal", "10.0.0.1"}) {
    EXPECT_FALSE(asks(name, std::nullopt) || asks(name, Port{80})) << name;
  }
  EXPECT_FALSE(asks("half.test", Port{22}) || asks("plain.test", Port{443}) || asks("plain.test", std::nullopt));
  EXPECT_TRUE(asks("plain.test", Port{22}));
}

TEST(RecentNotices, AFloodOfOneKindHidesNoOtherAndRepeatsAreNoNews) {
  RecentNotices recent;
  recent.add("rare", {.reason = Reason::kDenied});
  for (size_t i = 0; i < 2000; ++i) recent.add(std::to_string(i / 2), {.reason = Reason::kNotAllowed});
  const auto all = recent.after(0);
  ASSERT_EQ(all.size(), 1 + bound::kNotices);
  EXPECT_EQ(all.front()->subject, "rare");
  EXPECT_EQ(all.back()->number, 1001);
  EXPECT_EQ(recent.after(1000).size(), 1);
}

}  // namespace
}  // namespace ng
