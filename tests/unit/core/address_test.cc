#include "common/address.h"

#include <gtest/gtest.h>

#include "common/error.h"
#include "common/host.h"
#include "formats/syntax.h"

namespace ng {
namespace {

AddressClass class_of(const char* text, const Host& host = {}) { return host.classify(*Address::parse(text)); }

TEST(AddressClasses, GloballyReachableUnicastIsPublic) {
  for (const char* text : {"1.1.1.1", "100.128.0.0", "172.32.0.1", "192.0.0.9", "198.20.0.0", "223.255.255.255",
                           "2606:4700::1", "2001:4:112::1", "64:ff9b::1.1.1.1"}) {
    EXPECT_EQ(class_of(text), AddressClass::kPublic) << text;
  }
}

TEST(AddressClasses, OtherUnicastIsPrivate) {
  for (const char* text :
       {"10.0.0.1", "100.64.0.1", "172.31.255.255", "192.168.1.1", "198.19.0.1", "240.0.0.1", "fc00::1", "fec0::1",
        "2001:db8::1", "2001::1", "3fff::1", "4000::1", "::ffff:1.1.1.1", "64:ff9b::10.0.0.1", "2002:a00:1::"}) {
    EXPECT_EQ(class_of(text), AddressClass::kPrivate) << text;
  }
}

TEST(AddressClasses, NothingLiftsAForbiddenAddressOrOneThatEmbedsIt) {
  const Host host{.treat_as_public = {Prefix::parse("0.0.0.0/0"), Prefix::parse("::/0")}};
  for (const char* text :
       {"0.0.0.0", "0.1.2.3", "127.9.9.9", "169.254.169.254", "100.100.100.200", "168.63.129.16", "192.0.0.192",
        "224.0.0.1", "255.255.255.255", "::", "::1", "fe80::1", "ff02::1", "fd00:ec2::254", "::ffff:127.0.0.1",
        "::169.254.169.254", "64:ff9b::169.254.169.254", "64:ff9b:1::127.0.0.1", "2002:a9fe:a9fe::1"}) {
    EXPECT_EQ(class_of(text, host), AddressClass::kForbidden) << text;
  }
}

TEST(AddressClasses, TheHostsOwnAddressesStayPrivate) {
  const Host host{.own = {Prefix::parse("198.18.0.1"), Prefix::parse("1.2.3.4")},
                  .treat_as_public = {Prefix::parse("198.18.0.0/15")}};
  EXPECT_EQ(class_of("198.18.0.2", host), AddressClass::kPublic);
  EXPECT_EQ(class_of("198.18.0.1", host), AddressClass::kPrivate);
  EXPECT_EQ(class_of("1.2.3.4", host), AddressClass::kPrivate);
  EXPECT_EQ(class_of("64:ff9b::1.2.3.4", host), AddressClass::kPrivate);
}

TEST(AddressClasses, ARangeIsWhollyPrivateOnlyIfNothingInItIsPublic) {
  for (const char* text : {"10.0.0.0/8", "192.168.1.1", "fc00::/7", "2001:2::/48"}) {
    EXPECT_TRUE(is_wholly_private(Prefix::parse(text))) << text;
  }
  for (const char* text : {"0.0.0.0/0", "10.0.0.0/7", "192.0.0.0/24", "::/0", "::/1", "1.1.1.1"}) {
    EXPECT_FALSE(is_wholly_private(Prefix::parse(text))) << text;
  }
}

TEST(HostReach, NeedsARouteAndAnEgressAddressOfTheFamily) {
  Host host{.own = {Prefix::parse("::1")}, .routed = {Prefix::parse("0.0.0.0/0"), Prefix::parse("fe80::/64")}};
  EXPECT_TRUE(host.reaches(Family::kV4));
  EXPECT_FALSE(host.reaches(Family::kV6));
  host.routed.push_back(Prefix::parse("fd7a::/48"));
  EXPECT_TRUE(host.reaches(*Address::parse("fd7a::1")));
  EXPECT_FALSE(host.reaches(*Address::parse("2606:4700::1")));
  host.egress = {*Address::parse("192.0.2.1")};
  EXPECT_FALSE(host.reaches(*Address::parse("fd7a::1")));
}

TEST(Endpoints, ReadEveryUsualSpelling) {
  EXPECT_EQ(parse_endpoint("192.0.2.1", 53).text(), "192.0.2.1:53");
  EXPECT_EQ(parse_endpoint(" 192.0.2.1:5353 ", 53).text(), "192.0.2.1:5353");
  EXPECT_EQ(parse_endpoint("2001:db8::1", 53).text(), "[2001:db8::1]:53");
  EXPECT_EQ(parse_endpoint("[2001:db8::1]:54", 53).text(), "[2001:db8::1]:54");
  for (const char* text : {"", "dns.test", "192.0.2.1:0", "192.0.2.1:", "1.2.3"}) {
    EXPECT_THROW(parse_endpoint(text, 53), Error) << text;
  }
}

}  // namespace
}  // namespace ng
