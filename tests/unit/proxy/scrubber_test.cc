#include "proxy/secrets/scrubber.h"

#include <absl/strings/escaping.h>
#include <fmt/format.h>
#include <gmock/gmock.h>

#include "launcher/credentials.h"
#include "proxy/secrets/encoding.h"

namespace ng {
namespace {

struct Scrubbing : testing::Test {
  static std::string feed(Scrubber& scrubber, const std::string& piece) {
    Buffer from(piece);
    Buffer to;
    scrubber.pass(from, to);
    return std::string(to.view());
  }
  std::string whole(std::string text) const {
    Scrubber({&held}).scrub(text);
    return text;
  }
  // Wherever the stream is cut, nothing gets out but the start of the spelling, and nothing at all if it comes whole.
  static void expect_masked(const HeldSecret& secret, const std::string& spelling, size_t start) {
    for (size_t cut = 0; cut <= spelling.size(); ++cut) {
      Scrubber scrubber({&secret});
      Buffer out;
      out << feed(scrubber, "<p>" + spelling.substr(0, cut));
      out << feed(scrubber, spelling.substr(cut) + "</p>");
      scrubber.finish(out);
      std::string expected = secret.placeholder();
      expected.resize(spelling.size(), '0');
      const size_t from = cut < start ? cut : 0;
      ASSERT_EQ(out.view().substr(3 + from), expected.substr(from) + "</p>") << spelling << " cut at " << cut;
    }
  }
  static std::string spelled(std::string_view bytes, fmt::format_string<uint8_t&> form) {
    std::string text;
    for (uint8_t c : bytes) text += fmt::format(form, c);
    return text;
  }

  const std::string real = "ghp_RealValue/With+Signs";
  const std::string mask = "ghp_00112233445566778899";
  HeldSecret held{{"TOKEN", mask, real}};
};

TEST_F(Scrubbing, MasksTheValueWhereverTheStreamIsCut) {
  const std::string text = "a " + real + real + " ghp_R";
  for (size_t first = 0; first <= text.size(); ++first) {
    for (size_t second = first; second <= text.size(); ++second) {
      Scrubber scrubber({&held});
      Buffer out;
      out << feed(scrubber, text.substr(0, first)) << feed(scrubber, text.substr(first, second - first))
          << feed(scrubber, text.substr(second));
      scrubber.finish(out);
      ASSERT_EQ(out.view(), "a " + mask + mask + " ghp_R") << first << " " << second;
    }
  }
}

TEST_F(Scrubbing, MasksEncodedValues) {
  for (const char* user : {"u:", "us:", "use:"}) {
    EXPECT_THAT(from_base64(whole(to_base64(user + real))).value(), testing::HasSubstr(mask.substr(1, 22)));
  }
  EXPECT_EQ(whole("ghp_RealValue%2FWith%2BSigns"), mask + "0000");
  EXPECT_EQ(whole("ghp_RealValue\\/With+Signs"), mask + "0");
}

TEST_F(Scrubbing, MasksAnyMixOfEscapes) {
  const HeldSecret secret({"TOKEN", mask, "pass<w&rd/'+\" end"});
  for (const char* spelling :
       {"pass&lt;w&amp;rd/&#x27;+&quot; end", "pass&LT;w&rd&sol;&apos;&plus;&#0034;&#32end",
        "pass&amp;lt;w&amp;amp;rd/'+\" end", "pass%3cw%26rd%2F%27%2b%22+end", "pass%253Cw%2526rd/'+\"%2520end",
        R"(pass\u003cw\u0026rd\/\'+\\\" end)", R"(pass\u0026lt;w%26amp;rd\x2f'+" end)"}) {
    expect_masked(secret, spelling, Search::kAnchor);
  }
  expect_masked(secret, spelled(secret.value(), "&#{};"), 6 * Search::kAnchor);
  expect_masked(secret, spelled(secret.value(), "&#X{:02X};"), 6 * Search::kAnchor);
}

TEST_F(Scrubbing, MasksALoginThatWasDecodedButNotAnOrdinaryUserName) {
  held.renew(to_base64("deploy-user:correct&horse"));
  expect_masked(held, "correct&amp;horse", Search::kAnchor);
  EXPECT_THAT(whole("deploy-user:correct&horse"), testing::Not(testing::HasSubstr("horse")));
  EXPECT_EQ(whole("/packages/deploy-user"), "/packages/deploy-user");
  held.renew(to_base64("ShortToken:x-oauth-basic"));
  EXPECT_EQ(whole("ShortToken x-oauth-basic"), mask.substr(0, 10) + " x-oauth-basic");
}

TEST_F(Scrubbing, MasksATokenThatWasTakenForBase64HoweverItsBytesAreShown) {
  const std::string bytes =
      "A\x9f"
      "b\xe0"
      "C\x01"
      "d\xfe"
      "E\x80"
      "f\xa7"
      "G\x90"
      "h\xb3"
      "iJ";
  held.renew(to_base64(bytes));
  std::string latin1;
  for (const uint8_t c : bytes) latin1 += to_utf8(c);
  for (const std::string& spelling : {bytes, latin1, spelled(bytes, "\\x{:02x}"), spelled(bytes, "\\u{:04x}")}) {
    EXPECT_THAT(whole(spelling), testing::Not(testing::HasSubstr(spelling.substr(spelling.size() - 4))));
  }
  for (const char* replacement : {"\ufffd", "\\ufffd", "&#65533;", "?", ""}) {
    std::string lossy;
    for (const char c : bytes) lossy += static_cast<uint8_t>(c) < 0x80 ? std::string(1, c) : replacement;
    expect_masked(held, lossy, 3 * 8);
  }
  for (const char* before : {"a", "ab", "abc"}) {
    const std::string digits = before + held.value();
    EXPECT_TRUE(held.appears_in(from_base64(digits.substr(0, digits.size() / 4 * 4)).value())) << before;
  }
}

TEST_F(Scrubbing, DoesNotHoldBackMessagesFullOfEscapes) {
  for (const char* message : {R"(data: "\ud83d\ude00\ud83d\ude00\ud83d\ude00")", "\ufffd\ufffd\ufffd\ufffd????",
                              "&nbsp;&nbsp;&nbsp;&nbsp;", "a=%20&b=\\"}) {
    held.renew(to_base64("\x91\x92\x93\x94\x95\x96 and some ASCII"));
    Scrubber scrubber({&held});
    EXPECT_EQ(feed(scrubber, message), message);
  }
}

TEST_F(Scrubbing, HoldsBackARightGuessAndAWrongOneAlike) {
  for (const char* guess : {"ghp_Real", "ghp_Nope", "ghp_&#82;e&#9", "ghp_&#78;o&#9"}) {
    Scrubber scrubber({&held});
    EXPECT_EQ(feed(scrubber, std::string("echo ") + guess), "echo ");
  }
}

TEST_F(Scrubbing, DoesNotHoldBackOrdinaryMessages) {
  Scrubber scrubber({&held});
  for (const char* message : {"data: ghp_\n\n", "ping", "{\"a\":\"ghp_x\"}"})
    EXPECT_EQ(feed(scrubber, message), message);
}

TEST_F(Scrubbing, MasksAnOldValueAndANewOneThatExtendsIt) {
  held.renew(real + "2");
  EXPECT_EQ(whole(real + " " + real + "2"), mask + " " + mask + "0");
}

struct ScrubbingAJwt : Scrubbing {
  static std::string jwt(const std::string& claims, const std::string& signature) {
    return absl::WebSafeBase64Escape(R"({"typ":"JWT","alg":"HS256"})") + "." + absl::WebSafeBase64Escape(claims) + "." +
           signature;
  }

  const std::string signature = "TheRealSignature0123456789_TheRealSignature";
  const std::string token = jwt(R"({"exp":2000000000,"email":"me@example.test"})", signature);
  const HeldSecret secret{{"TOKEN", make_placeholder(token), token}};
};

TEST_F(ScrubbingAJwt, MasksItWholeAndItsSignatureAlone) {
  expect_masked(secret, token, Search::kAnchor);
  std::string decoded;
  ASSERT_TRUE(absl::WebSafeBase64Unescape(signature, &decoded));
  for (const std::string& text :
       {signature, to_base64("me:" + signature), to_base64("x" + token).substr(40), decoded}) {
    EXPECT_TRUE(secret.appears_in(text)) << text;
  }
}

TEST_F(ScrubbingAJwt, NeitherChangesNorHoldsBackOtherTokensOrJson) {
  for (const std::string& message : {jwt("{}", "another-signature"), secret.placeholder(),
                                     token.substr(0, token.size() - signature.size()) + std::string(43, 'x'),
                                     std::string(R"(data: {"typ":"JWT","alg":"HS256"} {"type":"ping"})")}) {
    Scrubber scrubber({&secret});
    EXPECT_EQ(feed(scrubber, message), message);
  }
}

}  // namespace
}  // namespace ng
