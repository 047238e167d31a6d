#include "launcher/isolation/git_rules.h"

#include <absl/strings/ascii.h>
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "common/text.h"
#include "formats/git_config.h"
#include "formats/tool_settings.h"
#include "io/path.h"

namespace ng {
namespace {

// Names are in lower case, since some file systems know no other.
constexpr std::string_view kSharedFolders = "objects refs logs/refs reftable lfs rr-cache";
constexpr std::string_view kDataAtTop =
    "objects refs logs reftable lfs rr-cache modules worktrees rebase-merge rebase-apply sequencer info *_head *_msg "
    "*_editmsg bisect_* auto_merge merge_mode merge_rr merge_autostash notes_merge_* packed-refs shallow description "
    "gitdir locked";
constexpr std::string_view kSteps =
    "pick p reword r edit e squash s fixup f drop d label l reset t merge m break b "
    "update-ref u revert noop [#]*";

constexpr std::string_view kHarmlessSettings =
    "branch.[*].merge branch.[*].rebase branch.[*].description branch.[*].vscode-merge-base branch.[*].gh-merge-base "
    "remote.[*].fetch remote.[*].tagopt remote.[*].gh-resolved submodule.active submodule.[*].active user.name "
    "user.email pull.rebase pull.ff push.default push.autosetupremote core.autocrlf core.eol core.filemode "
    "core.sparsecheckout core.sparsecheckoutcone index.sparse extensions.worktreeconfig lfs.repositoryformatversion";
constexpr std::string_view kSettingsOfANewRepository =
    "core.repositoryformatversion core.bare core.logallrefupdates core.ignorecase core.symlinks core.precomposeunicode "
    "extensions.objectformat extensions.refstorage remote.[*].promisor remote.[*].partialclonefilter remote.[*].mirror";
constexpr std::string_view kChoicesOfRemote = "branch.[*].remote branch.[*].pushremote remote.pushdefault";
constexpr size_t kLongestSetting = 400;  // git before 2.40.1 takes the rest of a long line for a new one

// Pushing to a folder runs its hooks, and any other scheme names a program.
bool is_network_url(const std::string& url) {
  const std::string_view rest = std::string_view(url).substr(url.find(':') + 1);
  if (url.empty() || !absl::ascii_isalnum(url[0]) || url.find_first_of(" `$;&|<>\\\"'") != std::string::npos)
    return false;
  if (rest.starts_with("//")) return is_one_of("https://[!-]* http://[!-]* ssh://[!-]* git://[!-]*", url);
  return url.find(':') < url.find('/') && !rest.starts_with(':') && !rest.starts_with('-');  // user@host:path
}

bool is_plain(const GitSetting& setting) {
  const std::string text = setting.name() + setting.value.value_or("");
  const auto is_control = [&](char c) { return absl::ascii_iscntrl(c) && (c != '\n' || setting.key != "description"); };
  return text.size() <= kLongestSetting && std::ranges::none_of(text, is_control);
}

using SettingsByName = std::map<std::string, std::vector<GitSetting>>;

SettingsByName by_name(std::string_view text) {
  SettingsByName settings;
  for (GitSetting& setting : parse_git_config(text).value_or(std::vector<GitSetting>{}))
    settings[setting.name()].push_back(std::move(setting));
  return settings;
}

}  // namespace

GitFile kind_of_git_file(std::string_view cased) {
  const std::string path = lower(cased);
  const std::string top = path.substr(0, path.find('/'));
  const std::string name = path.substr(path.rfind('/') + 1);
  if (name.ends_with(".lock") || name.ends_with(kSetAside) || is_one_of("gc.pid gc.log *hooks/*.sample", path))
    return GitFile::kIgnored;
  if (is_one_of("objects/info/alternates */objects/info/alternates", path)) return GitFile::kRuns;
  if (is_one_of(kSharedFolders, top) || top == "logs") return GitFile::kData;
  // A submodule's name can have slashes, so below these any folder may be a git folder.
  const bool is_nested = top == "modules" || top == "worktrees";
  if (is_one_of("hooks remotes branches", top) || (is_nested && is_one_of("*/hooks */hooks/*", path)))
    return GitFile::kRuns;
  if (is_nested && is_one_of("*/remotes/* */branches/*", path) && !is_one_of("*/refs/*", path)) return GitFile::kRuns;
  if (is_nested || name == path) {
    if (name == "config" || name == "config.worktree") return GitFile::kConfig;
    if (name == "commondir") return GitFile::kCommonDir;
    if (name == "index" || name.starts_with("sharedindex.")) return GitFile::kIndex;
  }
  if (path == "head") return GitFile::kChecked;
  if (!is_one_of(kDataAtTop, top)) return GitFile::kForeign;
  return is_one_of("git-rebase-todo todo strategy opts apply-opt", name) ? GitFile::kChecked : GitFile::kData;
}

bool is_shared_git_folder(std::string_view path) { return is_one_of(kSharedFolders, std::string(path)); }

bool is_git_folder(std::string_view name, const std::vector<FolderEntry>& entries) {
  const auto has = [&](const char* wanted) {
    return std::ranges::any_of(entries,
                               [&](const FolderEntry& entry) { return strcasecmp(entry.name.c_str(), wanted) == 0; });
  };
  return lower(name) == ".git" || (has("HEAD") && (has("commondir") || (has("objects") && has("refs"))));
}

bool is_harmless(std::string_view cased, std::string_view bytes) {
  const std::string path = lower(cased);
  if (path.ends_with("commondir")) return bytes == "../..\n" && std::ranges::count(path, '/') >= 2;
  // Without a HEAD that it can read, git would look for the repository among the project's own files.
  if (path == "head")
    return bytes.starts_with("ref: refs/") ||
           (bytes.size() > 40 && std::ranges::all_of(bytes.substr(0, 40), absl::ascii_isxdigit));
  // The name of a merge strategy is part of a program's, and so a slash would make it a path.
  if (!path.ends_with("todo"))
    return bytes.find('/') == std::string_view::npos && bytes.find("fake") == std::string_view::npos;
  return std::ranges::all_of(split(bytes, '\n'), [](std::string_view line) {
    line = trim(line);
    return line.empty() || is_one_of(kSteps, std::string(line.substr(0, line.find(' '))));
  });
}

MergedConfig merge_git_config(std::string_view original, const std::string& host, std::string_view given,
                              std::string_view changed) {
  MergedConfig merged{.text = host};
  const auto hosts = parse_git_config(host);
  auto changes = parse_git_config(changed);
  if (!hosts || !changes) return {.text = host, .refused = {"all settings"}};
  const SettingsByName at_start = by_name(original);
  SettingsByName before = by_name(given);
  SettingsByName after = by_name(changed);
  std::set<std::string> remotes;  // whose URL is set
  for (const auto& [name, settings] : at_start) remotes.insert(name);
  for (const auto& [name, settings] : after) {
    const auto is_safe = [](const GitSetting& url) { return is_plain(url) && is_network_url(url.value.value_or("")); };
    if (std::ranges::all_of(settings, is_safe)) remotes.insert(name);
  }

  const auto may_change = [&](const GitSetting& setting) {
    const std::string pattern = setting.pattern();
    const std::string value = setting.value.value_or("");
    if (!is_plain(setting)) return false;
    if (is_one_of("remote.[*].url submodule.[*].url", pattern))
      return is_network_url(value) && !at_start.contains(setting.name());
    if (is_one_of(kChoicesOfRemote, pattern)) {  // git takes the name of a remote without a URL for a path
      return value == "." || is_network_url(value) || remotes.contains("remote." + value + ".url");
    }
    return is_one_of(kHarmlessSettings, pattern) || (at_start.empty() && is_one_of(kSettingsOfANewRepository, pattern));
  };
  std::set<std::string> replaced;
  for (const auto& [name, settings] : before) after.try_emplace(name);
  for (const auto& [name, settings] : after) {
    if (std::ranges::equal(settings, before[name], {}, &GitSetting::value, &GitSetting::value)) continue;
    if (std::ranges::all_of(settings.empty() ? before[name] : settings, may_change)) {
      replaced.insert(name);
    } else {
      merged.refused.push_back(name);
    }
  }
  for (const GitSetting& setting : *hosts) {  // a remote that stays in use keeps its URL
    const std::string url = fmt::format("remote.{}.url", setting.value.value_or(""));
    if (is_one_of(kChoicesOfRemote, setting.pattern()) && !replaced.contains(setting.name()) && !remotes.contains(url))
      replaced.erase(url);
  }
  std::vector<GitSetting> added;
  for (GitSetting& setting : *changes) {
    if (!replaced.contains(setting.name())) continue;
    if (setting.section == "remote" && setting.subsection &&
        !remotes.contains("remote." + *setting.subsection + ".url"))
      continue;
    if (setting.section != "submodule" && is_one_of("url *remote pushdefault", setting.key) &&
        is_network_url(*setting.value))
      merged.urls.push_back(*setting.value);
    added.push_back(std::move(setting));
  }
  if (!replaced.empty())
    merged.text =
        edit_git_config(host, [&](const GitSetting& each) { return replaced.contains(each.name()); }, added).value();
  return merged;
}

std::string config_for_sandbox(const std::string& host) {
  const auto is_private = [](const GitSetting& setting) {
    return is_one_of("*.extraheader *.gpgsign *pass *password *token *secret http.proxy http.*.proxy",
                     setting.pattern());
  };
  return without_logins(edit_git_config(host, is_private, {}).value_or(""));
}

}  // namespace ng
