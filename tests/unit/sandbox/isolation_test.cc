#include <fcntl.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "common/error.h"
#include "common/fd.h"
#include "formats/git_config.h"
#include "formats/tool_settings.h"
#include "io/folder.h"
#include "launcher/isolation/git_rules.h"

namespace ng {
namespace {

std::string settings_text(std::string_view text) {
  const auto settings = parse_git_config(text);
  if (!settings) return "refused";
  std::string out;
  for (const GitSetting& setting : *settings) out += setting.name() + (setting.value ? "=" + *setting.value : "") + "|";
  return out;
}

TEST(Folders, AreListedWholeOrNotAtAll) {
  const auto folder = [](int flags) { return Fd(open(NAMEGATE_SOURCE_DIR "/io", flags | O_DIRECTORY | O_CLOEXEC)); };
  const size_t count = entries_of(folder(O_RDONLY).get(), "io").size();
  ASSERT_GT(count, 2U);
  EXPECT_TRUE(try_entries_of(folder(O_RDONLY).get(), count));
  EXPECT_FALSE(try_entries_of(folder(O_RDONLY).get(), count - 1));
  EXPECT_FALSE(try_entries_of(folder(O_PATH).get()));  // reading it fails
  EXPECT_THAT([&] { entries_of(folder(O_RDONLY).get(), "io", 2); },
              testing::ThrowsMessage<Error>("cannot list io: it holds over 2 files"));
}

TEST(GitConfig, IsReadAsGitReadsIt) {
  EXPECT_EQ(settings_text("\xef\xbb\xbf[Core] Bare\r\n# a\n[a \"B\\\"c\"]\n k = \" x\" y \\\n z ; no\n[a.B]k=\\t"),
            "core.bare|a.B\"c.k= x y  z|a.b.k=\t|");
  for (const char* text : {"k = v", "[a", "[a \"b]", "[a]\nk = \"v", "[a]\nk = \\q", "[a]\n1k", "[a]\nk v", "[]"}) {
    EXPECT_EQ(settings_text(text), "refused") << text;
  }
}

TEST(GitConfig, AnEditLeavesTheRestAsItIs) {
  const auto is_old = [](const GitSetting& setting) { return setting.key == "old"; };
  const std::vector<GitSetting> added{{"a", {}, "new", " #"}, {"c", "d\"", "new"}};
  EXPECT_EQ(edit_git_config("# mine\n[a]\n  Kept=1 # why\n  old = 1\n[b]\n\told\n", is_old, added),
            "# mine\n[a]\n  Kept=1 # why\n\tnew = \" #\"\n[c \"d\\\"\"]\n\tnew\n");
}

std::string merged_into(const std::string& host, const std::string& added) {
  return settings_text(merge_git_config(host, host, host, host + added).text).substr(settings_text(host).size());
}

TEST(GitRules, OnlySettingsThatRunNothingReachTheHost) {
  const std::string host = "[core]\nbare = false\n[remote \"origin\"]\nurl = /srv/app\n";
  EXPECT_EQ(merged_into(host, "[branch \"a\"]\nremote = origin\nmerge = refs/heads/a"),
            "branch.a.remote=origin|branch.a.merge=refs/heads/a|");
  EXPECT_EQ(merged_into(host, "[remote \"b\"]\nurl = git@b.test:app\n[remote]\npushDefault = b"),
            "remote.b.url=git@b.test:app|remote.pushdefault=b|");
  for (const char* added :
       {"[core]\nfsmonitor = x", "[core]\nworktree = /", "[core]\nbare = true", "[alias]\nx = !x",
        "[include]\npath = x", "[remote \"origin\"]\nurl = https://b.test/", "[remote \"origin\"]\nuploadpack = x",
        "[remote \"b\"]\nurl = ./b", "[remote \"b\"]\nurl = ext::sh", "[remote \"b\"]\nurl = evil://b",
        "[remote \"b\"]\nurl = ssh://-oProxyCommand=x", "[remote \"b\"]\nurl = a/b:c",
        "[branch \"a\"]\nremote = folder", "[submodule \"a\"]\nupdate = !x", "[user]\nname = \"a\r\"",
        "[branch \"a\"]\nmergeoptions = -s x/y", "[broken"}) {
    EXPECT_EQ(merged_into(host, added), "") << added;
  }
  EXPECT_EQ(merged_into(host, "[user]\nname = " + std::string(1024, 'a')), "");
}

TEST(GitRules, ARemoteInUseKeepsItsUrl) {
  const std::string choice = "[branch \"a\"]\nremote = b\n";
  const std::string host = "[remote \"b\"]\nurl = https://b.test/\n" + choice;
  EXPECT_EQ(merge_git_config("[a]\nb", host, host, choice).text, host);
  EXPECT_EQ(merge_git_config("[a]\nb", host, host, "").text, "");
}

TEST(GitRules, KnowWhichFilesAreMoreThanData) {
  using enum GitFile;
  const std::vector<std::pair<const char*, GitFile>> kinds{
      {"refs/heads/hooks/config", kData},  {"ORIG_HEAD", kData},
      {"modules/tools/hooks/HEAD", kData}, {"index.lock", kIgnored},
      {"Hooks/pre-commit", kRuns},         {"modules/a/objects/hooks/post-merge", kRuns},
      {"remotes/origin", kRuns},           {"objects/info/alternates", kRuns},
      {"modules/a/refs/config", kConfig},  {"worktrees/a/config.worktree", kConfig},
      {"commondir", kCommonDir},           {"worktrees/a/rebase-merge/strategy", kChecked},
      {"sharedindex.1", kIndex},           {"tig-cache", kForeign}};
  for (const auto& [path, kind] : kinds) EXPECT_EQ(kind_of_git_file(path), kind) << path;
  EXPECT_EQ(harmless_part("rebase-merge/git-rebase-todo", "pick 1 a\n\tx\ttrue\nexec true\n"),
            "pick 1 a\n# \tx\ttrue\n# exec true\n");
  EXPECT_EQ(harmless_part("rebase-merge/strategy", "x/../run\n"), std::nullopt);
  EXPECT_EQ(harmless_part("commondir", "../..\n"), std::nullopt);
}

TEST(ToolSettings, UrlsLoseTheirCredentials) {
  const SettingsContext context{[](const std::string& name) { return name == "SET"; }};
  const std::vector<std::pair<const char*, const char*>> urls{
      {"https://u:p@a.test:1/b?key=1 https://t@c.test", "https://a.test:1/b https://c.test"},
      {"https://u:p/q@r@a.test/b,https://t@c.test|direct", "https://a.test/b,https://c.test|direct"},
      {"https://a.test:8443/@scope/b ssh://git@a.test/b http://[::1]/@b",
       "https://a.test:8443/@scope/b ssh://git@a.test/b http://[::1]/@b"},
      {"https://u:${SET}@a.test/ https://u:${UNSET}@a.test/", "https://u:${SET}@a.test/ https://a.test/"},
      {"https://a.test/t/tk-1/main https://a.test/Ab3dEfGh1jKlMn0p/simple/",
       "https://a.test/main https://a.test/token-withheld/simple/"}};
  for (const auto& [given, wanted] : urls) EXPECT_EQ(without_tokens(given, context), wanted);
}

TEST(ToolSettings, OnlyKnownKeysCarryOverHoweverTheFileWasSaved) {
  using enum SettingsFormat;
  const std::vector<std::tuple<SettingsFormat, std::string, std::string>> files{
      {kNpm, "registry=https://a.test/ ; private\n//a.test/:_authToken=private\n_password = private\n",
       "registry=https://a.test/\n"},
      {kYarn, "\"@a:registry\" \"https://a.test\"\n_authToken private\n", "\"@a:registry\" \"https://a.test\"\n"},
      {kPip, "[global]\nclient-cert:\n  private\nIndex_URL: https://private@a.test\n",
       "[global]\nIndex_URL: https://a.test\n"},
      {kGo, "GOPROXY=https://private@a.test,direct\nGOAUTH=private\n", "GOPROXY=https://a.test,direct\n"},
      {kCargo,
       "env.A = 'private'\nnet.retry = 2\nregistries.a = {index = 'sparse+https://a.test/', token = 'private'}\n",
       "\"net\" = {\"retry\" = 2}\n\"registries\" = {\"a\" = {\"index\" = \"sparse+https://a.test/\"}}\n"},
      {kUv, "[[index]]\nurl = 'https://private@a.test'\npublish-url = 'private'\n",
       "\"index\" = [{\"url\" = \"https://a.test\"}]\n"},
      {kConda, "channels:\n  - https://a.test/t/private/b\nproxy_servers: {http: private}\nssl_verify: false\n",
       "{\"channels\": [\"https://a.test/b\"], \"ssl_verify\": false}\n"},
      {kYarnBerry, "npmScopes:\n  a:\n    npmRegistryServer: https://a.test\n    npmAuthToken: private\n",
       "{\"npmScopes\": {\"a\": {\"npmRegistryServer\": \"https://a.test\"}}}\n"},
      {kMaven,
       "<server>private</server>\n<!-- <mirror>private</mirror> --><mirror><url>https://private@a.test</url><!-- "
       "private --></mirror>\n",
       "<settings><mirrors><mirror><url>https://a.test</url></mirror></mirrors></settings>\n"}};
  for (const auto& [format, text, wanted] : files) {
    std::string windows = "\xff\xfe";
    for (const char c : text) windows += c == '\n' ? std::string("\r\0\n\0", 4) : std::string{c, '\0'};
    for (const std::string& saved : {text, "\xef\xbb\xbf" + text, windows}) {
      EXPECT_EQ(public_settings(format, saved, "file", {}).text, wanted);
      EXPECT_TRUE(may_hold_credentials(saved) || text.find("private@") == std::string::npos) << text;
    }
  }
  for (const char* text : {"[broken", "[user]\rname = a\r[github]\rtoken = private"}) {
    EXPECT_THROW(public_settings(kGit, text, "file", {}), Error);
  }
}

}  // namespace
}  // namespace ng
