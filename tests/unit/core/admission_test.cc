#include "policies/admission.h"

#include <gtest/gtest.h>

#include "formats/policy_file.h"
#include "relay/first_bytes.h"

namespace ng {
namespace {

using namespace std::string_view_literals;

FirstBytes showing(FirstBytes::Kind kind, const char* name) { return {kind, true, *Name::parse(name)}; }
FirstBytes tls_for(const char* name) { return showing(FirstBytes::Kind::kTls, name); }
FirstBytes request_for(const char* name) { return showing(FirstBytes::Kind::kHttp, name); }
FirstBytes saying(std::string_view bytes) { return read_first_bytes(bytes, false); }
FirstBytes nameless_tls() { return {.kind = FirstBytes::Kind::kTls, .complete = true, .flaw = Reason::kNoSni}; }

// A sandbox that was given 1.1.1.1 for some names.
class Admitting : public testing::Test {
 protected:
  void given(const std::string& policy, const std::vector<const char*>& live, const char* lapsed = nullptr) {
    matcher.emplace(read_policy({.text = policy}));
    pins.clear();
    for (const char* name : live) pins.push_back({.name = *Name::parse(name), .expiry = began + 1s});
    if (lapsed) pins.push_back({.name = *Name::parse(lapsed), .expiry = began});
  }

  // "splice", "inspect", "wait" or the reason for a refusal; in any order of the pins.
  std::string flow(Port port, const FirstBytes& first) {
    const auto words = [&] {
      const Admission admission =
          admit(*matcher, pins, {*Address::parse("1.1.1.1"), AddressClass::kPublic, port}, first, began);
      const std::array actions{text_of(admission.verdict.reason), "wait"sv, "splice"sv, "inspect"sv};
      return std::string(actions[static_cast<size_t>(admission.action)]) + (admission.capped.empty() ? "" : ", capped");
    };
    std::string said = words();
    std::ranges::reverse(pins);
    EXPECT_EQ(words(), said);
    return said;
  }

  const Time began = Time() + 1h;
  const std::string restricted = "[[rule]]\nallow = ['r.test:80,443,8443']\nrequests = ['GET /ok']\n";
  std::optional<Matcher> matcher;
  std::vector<Pin> pins;
};

TEST_F(Admitting, OnTheWebsPortsAFlowMustShowANameThatTheAddressWasGivenFor) {
  given("allow = ['a.test', 'b.test']", {"a.test"});
  EXPECT_EQ(flow({443}, {}), "wait");
  EXPECT_EQ(flow({443}, tls_for("a.test")), "splice");
  EXPECT_EQ(flow({443}, tls_for("b.test")), "wrong_address");
  EXPECT_EQ(flow({443}, tls_for("c.test")), "not_allowed");
  EXPECT_EQ(flow({443}, nameless_tls()), "no_sni");
  EXPECT_EQ(flow({443}, saying("GET / ")), "not_tls");
  EXPECT_EQ(flow({80}, saying("GET / ")), "inspect");
  EXPECT_EQ(flow({80}, request_for("c.test")), "not_allowed");
  EXPECT_EQ(flow({22}, {}), "wrong_port");
}

TEST_F(Admitting, AnAddressRuleAsksNothingOfASandboxThatNeverLookedTheNameUp) {
  given("allow = ['1.1.1.0/24']\n" + restricted, {});
  EXPECT_EQ(flow({443}, tls_for("r.test")), "splice");
  EXPECT_EQ(flow({80}, saying("PUT / ")), "splice");
}

TEST_F(Admitting, OnceARestrictedHostIsPinnedTlsAndHttpMustShowANameWhateverElseOpensThePort) {
  for (const std::string opener : {"allow = ['1.1.1.0/24:8443', 'a.test:8443']\n", "allow = ['a.test:8443']\n"}) {
    for (const bool lapsed : {false, true}) {
      lapsed ? given(opener + restricted, {"a.test"}, "r.test") : given(opener + restricted, {"a.test", "r.test"});
      EXPECT_EQ(flow({8443}, {}), "wait");
      EXPECT_EQ(flow({8443}, saying("PU")), "wait");
      EXPECT_EQ(flow({8443}, saying("PUT / ")), "inspect");
      EXPECT_EQ(flow({8443}, tls_for("r.test")), lapsed ? "pin_lapsed" : "inspect");
      EXPECT_EQ(flow({8443}, tls_for("a.test")), "splice");
      EXPECT_EQ(flow({8443}, tls_for("c.test")), "not_allowed");
      EXPECT_EQ(flow({8443}, nameless_tls()), "no_sni");
      EXPECT_EQ(flow({8443}, saying("PRI * HTTP/2.0\r\n")), "bad_request");
      EXPECT_EQ(flow({8443}, saying("SSH-2.0-x\r\n")), "splice");
    }
  }
}

TEST_F(Admitting, AFlowWithNoNameCountsAgainstEveryHostThatItCouldBeFor) {
  given("allow = ['1.1.1.1:22']\n[[rule]]\nallow = ['r.test:22']\nmax_upload = 1", {}, "r.test");
  EXPECT_EQ(flow({22}, saying("SSH-2.0-x\r\n")), "splice, capped");
}

TEST_F(Admitting, ALapsedPinOfOneNameDoesNotStandInTheWayOfAnother) {
  given("allow = ['b.test']\n[[rule]]\nallow = ['a.test']\nverify = 'address'", {"b.test"}, "a.test");
  EXPECT_EQ(flow({80}, saying("GET / ")), "inspect");
  EXPECT_EQ(flow({80}, request_for("b.test")), "inspect");
  EXPECT_EQ(flow({443}, tls_for("b.test")), "splice");
  pins[0].expiry = pins[1].expiry = began;
  const Destination to{*Address::parse("1.1.1.1"), AddressClass::kPublic, {443}};
  EXPECT_EQ(admit(*matcher, pins, to, tls_for("b.test"), began).name.text(), "b.test") << "the one to look up again";
}

TEST_F(Admitting, QuicIsRefusedWhereTlsWouldBeTerminated) {
  const FirstBytes quic = read_datagram("\xc0\0\0\0\1"sv);
  given("allow = ['1.1.1.1:443/udp']\n" + restricted, {});
  EXPECT_EQ(flow({443, Protocol::kUdp}, quic), "splice");
  given("allow = ['1.1.1.1:443/udp']\n" + restricted, {"r.test"});
  EXPECT_EQ(flow({443, Protocol::kUdp}, quic), "no_sni");
  EXPECT_EQ(flow({443, Protocol::kUdp}, read_datagram("ping")), "splice");
}

TEST(ReadingFirstBytes, TakesForHttpWhateverALenientServerMight) {
  for (const auto bytes : {"GET / HTTP/1.1\r\n"sv, "\r\n\r\nPUT /"sv, "PUT\t/x"sv, "PROPFIND /"sv, "put /"sv,
                           " PUT x"sv, "FOO http://a.test/"sv, "FOO * HTTP/1.1"sv, "PUT\x85/"sv}) {
    EXPECT_EQ(saying(bytes).kind, FirstBytes::Kind::kHttp) << bytes;
  }
}

TEST(ReadingFirstBytes, LeavesOtherProtocolsAlone) {
  for (const auto bytes : {"SSH-2.0-OpenSSH_9.2\r\n"sv, "EHLO a.test\r\n"sv, "*1\r\n$4\r\nPING\r\n"sv,
                           "\0\0\0\x08\x04\xd2\x16\x2f"sv, "AMQP\0\0\x09\x01"sv, "\x10\x0c\0\x04MQTT"sv}) {
    const FirstBytes first = saying(bytes);
    EXPECT_TRUE(first.kind == FirstBytes::Kind::kOther && first.complete) << bytes;
  }
}

TEST(ReadingFirstBytes, IsInDoubtOfWhatCouldHideAHelloOrARequest) {
  const std::string blanks(bound::kRequestLineBytes, '\n');
  const std::string word(bound::kRequestLineBytes, 'A');
  for (const auto bytes : {"\x15\x03\x01"sv, "\x16\x02"sv, "\x80\x2e\x01"sv, "PRI *"sv, std::string_view(blanks),
                           std::string_view(word)}) {
    EXPECT_EQ(saying(bytes).kind, FirstBytes::Kind::kAmbiguous) << bytes.substr(0, 8);
  }
}

}  // namespace
}  // namespace ng
