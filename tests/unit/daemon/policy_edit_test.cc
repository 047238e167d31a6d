#include "daemon/policy_edit.h"

#include <gmock/gmock.h>

#include "common/error.h"
#include "formats/syntax.h"

namespace ng {
namespace {

std::string appended_to(std::string text, std::string phase = "") {
  return rule_to_append({.path = "p.toml", .text = std::move(text), .phase = std::move(phase)},
                        parse_target("b.test:443"));
}

std::string kept_rule(std::string_view end, std::string_view key = "rule") {
  return fmt::format(R"([[{1}]]{0}allow = ["b.test:443"]{0}why = "answered in namegate watch"{0})", end, key);
}

TEST(PolicyEdit, TheRuleHasTheFilesLineEndsAndSpelling) {
  EXPECT_EQ(appended_to(""), kept_rule("\n"));
  EXPECT_EQ(appended_to("allow = 'a.test' # no line end"), "\n\n" + kept_rule("\n"));
  EXPECT_EQ(appended_to("\xef\xbb\xbf[dns]\r\ngrace = '3s'\r\n"), "\r\n" + kept_rule("\r\n"));
  EXPECT_EQ(appended_to("# old\rallow = 'a.test'\r\r"), kept_rule("\r"));
  EXPECT_EQ(appended_to("[[Rule]]\nallow = 'a.test'\n\n"), kept_rule("\n", R"("Rule")"));
  EXPECT_EQ(appended_to(kept_rule("\n")), "");
}

TEST(PolicyEdit, AFileInUtf16StaysSo) {
  for (const size_t at : {0, 1}) {
    const auto wide = [&](std::string_view text) {
      std::string bytes(2 * text.size(), '\0');
      for (size_t i = 0; i < text.size(); ++i) bytes[(2 * i) + at] = text[i];
      return bytes;
    };
    EXPECT_EQ(appended_to((at == 0 ? "\xff\xfe" : "\xfe\xff") + wide("# c\r\n\r\n")), wide(kept_rule("\r\n")));
  }
}

TEST(PolicyEdit, ItStaysInThePhaseAndLiftsNoConditionOfAnother) {
  const std::string text =
      "[[rule]]\nallow = '*.test'\nrequests = 'GET /'\nphases = 'late'\n"
      "[[rule]]\nallow = 'a.example'\nphases = 'early'\n";
  EXPECT_THAT(appended_to(text, "early"), testing::HasSubstr(R"(phases = ["early"])"));
  EXPECT_THAT([&] { appended_to(text); }, testing::ThrowsMessage<Error>(testing::HasSubstr("could lift")));
}

TEST(PolicyEdit, AFileThatCannotTakeATableIsLeftToTheUser) {
  EXPECT_THAT([] { appended_to("rule = [{allow = 'a.test'}]\n"); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("add it by hand")));
}

}  // namespace
}  // namespace ng
