#include "formats/profile.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "common/error.h"
#include "common/limits.h"
#include "formats/json_patch.h"

namespace ng {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr std::string_view kKeyCredential = "[[credential]]\nname = 'KEY'\nhosts = 'a.test'\nallow = 'a.test'\n";

// What is wrong with a profile that has `top` as its second line, and `end` after its one credential.
std::string profile_fault(const std::string& top, const std::string& end = "") {
  try {
    read_profile(fmt::format("command = 'x'\n{}\n{}{}", top, kKeyCredential, end), "p.toml");
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

TEST(Profile, EveryBuiltInOneLimitsTheRequestsToEachHostAndGivesItTheSecret) {
  EXPECT_THAT(profile_names(), ElementsAre("claude", "codex", "copilot", "gemini"));
  for (const std::string& name : profile_names()) {
    for (const Credential& credential : read_profile(built_in_profile(name), name).credentials) {
      const Policy policy = read_policy({.profile = std::make_shared<ProfileRules>(credential.rules)});
      ASSERT_EQ(policy.secrets.size(), 1U);
      for (const Rule& rule : policy.rules) {
        ASSERT_TRUE(rule.requests) << credential.secret;
        const auto posts = [](const RequestPattern& each) { return each.method() != "GET"; };
        if (std::ranges::none_of(*rule.requests, posts)) continue;
        for (const Target& target : rule.targets) {
          const auto covers = [&](const Target& host) { return host.covers(target.name); };
          EXPECT_TRUE(std::ranges::any_of(policy.secrets[0].hosts, covers)) << credential.secret << target.text();
        }
      }
    }
  }
}

TEST(Profile, ACredentialAddsToWhatIsSaidForAllWhereverThatStands) {
  const Profile profile = read_profile(R"(
    command = "x"
    arguments = "-a"
    [[credential]]
    name = "ONE"
    hosts = ["one.test"]
    allow = ["one.test"]
    arguments = [" b"]
    env = { A = "own" }
    [[credential]]
    Name = " TWO "
    hosts = ["all.test"]
    login = { path = "~/login.json", access_token = "/token" }
    [env]
    A = "common"
    [[rule]]
    allow = ["all.test"]
  )",
                                       "p.toml");
  const Credential& one = profile.credentials.at(0);
  const Credential& two = profile.credentials.at(1);
  EXPECT_THAT(one.arguments, ElementsAre("-a", " b"));
  EXPECT_THAT(two.arguments, ElementsAre("-a"));
  EXPECT_EQ(one.variables.at("A") + " " + two.variables.at("A"), "own common");
  EXPECT_EQ(two.login.value_or(Login()).secret, "TWO");
  EXPECT_EQ(read_policy({.profile = std::make_shared<ProfileRules>(one.rules)}).rules.size(), 2U);
  EXPECT_EQ(read_policy({.profile = std::make_shared<ProfileRules>(two.rules)}).rules.size(), 1U);
}

TEST(Profile, AMistakeIsNamedWithItsLine) {
  EXPECT_EQ(profile_fault(""), "");
  const std::vector<std::pair<std::string, std::string>> mistakes{
      {"argumnts = []", "did you mean \"arguments\""},
      {"version = 2", "reads version 1"},
      {"COMMAND = 'y'", "written twice"},
      {"arguments = [1]", "a string is expected"},
      {"arguments = ['${HOME}']", "only ${state}"},
      {R"(arguments = ["\u0000"])", "no NUL"},
      {"env = 'A=b'", "a table is expected"},
      {"env = { 'A=b' = 'c' }", "no name of a variable"},
      {"expose = ['lib']", "working directory"},
      {"file = { path = '../x', json = '{}' }", "not below the state folder"},
      {"file = { path = '/x', json = '{}' }", "not below the state folder"},
      {"file = { path = 'x', json = '[]' }", "a JSON object"},
      {"file = { path = 'x' }", "both `path` and `json`"},
      {"presets = ['pipy']", "not a preset"},
      {"rule = { allow = 'b.test', requets = [] }", "did you mean \"requests\""},
  };
  for (const auto& [line, words] : mistakes)
    EXPECT_THAT(profile_fault(line), testing::AllOf(testing::StartsWith("p.toml:2: "), HasSubstr(words))) << line;
}

TEST(Profile, ACredentialThatIsNotUsedIsCheckedToo) {
  const auto second = [](const std::string& keys) { return profile_fault("", "[[credential]]\n" + keys); };
  EXPECT_THAT(second("name = 'B'\nhosts = 'a.test'"), HasSubstr("p.toml:9: the secret B is for a.test, which no rule"));
  EXPECT_THAT(second("name = 'B'"), HasSubstr("has no host"));
  EXPECT_THAT(second("hosts = 'a.test'"), HasSubstr("has no name"));
  EXPECT_THAT(second("name = 'sk-pasted'"), testing::AllOf(HasSubstr("no name"), testing::Not(HasSubstr("pasted"))));
  EXPECT_THAT(second("login = { path = '~/a' }"), HasSubstr("`access_token`"));
  EXPECT_THAT(second("login = { path = '~/a', access_token = 'a.b' }"), HasSubstr("starts with a slash"));
  EXPECT_THAT(second("login = { path = '~/a', access_token = '/a', refresh_token = '/r' }"), HasSubstr("go together"));
  EXPECT_THAT(second("login = { token_url = 'http://a.test/' }"), HasSubstr("https://"));
}

TEST(Profile, IsBounded) {
  std::string words;
  for (size_t i = 0; i < bound::kProfileItems; ++i) words += "'a',";
  EXPECT_EQ(profile_fault("arguments = [" + words + "]"), "");
  EXPECT_THAT(profile_fault("arguments = [" + words + "'a']"), HasSubstr("remove some"));
  EXPECT_THAT(profile_fault("arguments = '" + std::string(bound::kProfileTextBytes + 1, 'a') + "'"),
              HasSubstr("up to"));
  EXPECT_THAT(profile_fault(std::string(bound::kProfileBytes, '#')), HasSubstr("is larger than"));
}

TEST(Profile, WhatIsFilledInIsNotReadAgain) {
  EXPECT_EQ(substituted("${state} ${placeholder_end}", {"/${placeholder}", "sk-01234567890123456789"}),
            "/${placeholder} 01234567890123456789");
}

TEST(JsonPatch, AFileIsWrittenOnlyIfThePatchesTogetherChangeIt) {
  EXPECT_EQ(json_patched(R"(/* mine */ {"a": {"b": 1}})", {R"({"a": null})", R"({"a": {"b": 1}})"}), std::nullopt);
  EXPECT_EQ(json_patched(R"({"a": {"b": 1}, "c": 2})", {R"({"a": {"d": 3}, "c": null})"}),
            "{\"a\":{\"b\":1,\"d\":3}}\n");
}

TEST(JsonPatch, AFileThatIsNoObjectOrPastTheBoundsCountsAsEmpty) {
  const auto nested = [](size_t depth) { return "{\"a\":" + std::string(depth, '[') + std::string(depth, ']') + "}"; };
  EXPECT_TRUE(is_json_object(nested(bound::kSeededDepth - 1)));
  std::string many = "{\"a\":[0";
  for (size_t i = 0; i < bound::kSeededValues; ++i) many += ",0";
  for (const std::string& file :
       std::vector<std::string>{"", "[]", "1", "{", "{\"a\":\"\xff\"}", nested(bound::kSeededDepth), many + "]}"})
    EXPECT_EQ(json_patched(file, {"{}"}), "{}\n") << file.substr(0, 20);
}

}  // namespace
}  // namespace ng
