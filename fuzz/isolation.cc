// What --isolate reads of git's files, which the sandbox writes, and of the user's settings.

#include "common/error.h"
#include "formats/git_config.h"
#include "formats/git_index.h"
#include "formats/proxy_settings.h"
#include "formats/proxy_syntax.h"
#include "formats/tool_settings.h"
#include "fuzz/fuzz.h"
#include "io/path.h"
#include "launcher/isolation/git_rules.h"

namespace ng {
namespace {

void git_config(std::string_view text) {
  const std::string host = "[core]\n\tpager = own # mine\n[remote \"origin\"]\n\turl = /own\n";
  const auto merged = parse_git_config(merge_git_config(host, host, host, text).text);
  expect(merged.has_value());
  size_t own = 0;
  for (const GitSetting& setting : *merged) {
    const bool is_own = is_one_of("core.pager remote.origin.url", setting.name());
    own += is_own ? 1 : 0;
    expect(is_own ? setting.value->ends_with("own")
                  : !is_one_of("alias.* include* *command *pack *path core.fsmonitor", setting.pattern()));
  }
  expect(own == 2);

  const auto settings = parse_git_config(text);
  if (!settings) return;
  const auto again = parse_git_config(edit_git_config("", {}, *settings).value());
  expect(again && std::ranges::equal(*settings, *again, [](const GitSetting& a, const GitSetting& b) {
           return a.name() == b.name() && a.value == b.value;
         }));
}

}  // namespace

void fuzz(std::string_view input) {
  git_config(input);
  for (const size_t hash_size : {20, 32}) {
    if (const auto index = read_git_index(input, hash_size)) expect(index->submodules.size() < input.size());
  }
  const std::string steps = harmless_part("git-rebase-todo", input).value();
  expect(("\n" + steps).find("\nexec") == std::string::npos && harmless_part("git-rebase-todo", steps) == steps);
  expect(without_logins(input).size() <= input.size());
  for (const char* path : {"/.npmrc", "/.gitconfig", "/etc/apt/apt.conf", "/settings.xml", "/.bashrc"}) {
    const ProxySettings settings = take_out_proxies(path, input);
    expect(settings.urls.empty() || settings.rest != input);
    for (const std::string& url : settings.urls) expect(place_of_proxy(url).value_or(WebProxy()).credentials.empty());
  }
  if (input.empty()) return;
  try {
    constexpr int kFormats = static_cast<int>(SettingsFormat::kGit) + 1;
    public_settings(static_cast<SettingsFormat>(static_cast<uint8_t>(input.back()) % kFormats), input, "file", {});
  } catch (const Error& error) {
    for (const char c : std::string_view(error.what())) expect(c >= ' ' && c <= '~');
  }
}

}  // namespace ng
