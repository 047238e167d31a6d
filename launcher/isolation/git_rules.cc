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
constexpr std::string_view kHooks =
    "pre* post-* *-msg update proc-receive reference-transaction push-to-checkout sendemail-validate fsmonitor-* p4-*";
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

GitFile kind_of_git_file(std::string_view cased, bool is_folder) {
  const std::string path = lower(cased);
  const std::string top = path.substr(0, path.find('/'));
  const std::string name = path.substr(path.rfind('/') + 1);
  // A submodule's name can have slashes, so below these any folder may be a git folder.
  const bool is_nested = top == "modules" || top == "worktrees";
  if (is_nested && is_folder) return GitFile::kData;
  if (name.ends_with(".lock") || name.ends_with(kSetAside) || is_one_of("gc.pid gc.log *hooks/*.sample", path))
    return GitFile::kIgnored;
  if (is_one_of("objects/info/alternates */objects/info/alternates", path)) return GitFile::kRuns;
  if (is_one_of(kSharedFolders, top) || top == "logs") return GitFile::kData;
  if (is_one_of("hooks remotes branches", top)) return GitFile::kRuns;
  if (is_nested && is_one_of("*/remotes/origin */branches/origin", path)) return GitFile::kRuns;
  if (is_nested && parent_of(path).ends_with("/hooks") && is_one_of(kHooks, name)) return GitFile::kRuns;
  if (is_nested || name == path) {
    if (name == "config" || name == "config.worktree") return GitFile::kConfig;
    if (name == "commondir") return GitFile::kCommonDir;
    if (name == "index" || name.starts_with("sharedindex.")) return GitFile::kIndex;
  }
  if (path == "head") return GitFile::kChecked;
  if (!is_one_of(kDataAtTop, top)) return GitFile::kForeign;
  return is_one_of(
             "*rebase-merge/git-rebase-todo *rebase-merge/strategy *rebase-apply/apply-opt *sequencer/todo "
             "*sequencer/opts",
             path)
             ? GitFile::kChecked
             : GitFile::kData;
}

bool is_shared_git_folder(std::string_view path) { return is_one_of(kSharedFolders, std::string(path)); }

bool is_git_folder(std::string_view name, const std::vector<FolderEntry>& entries) {
  const auto has = [&](const char* wanted) {
    return std::ranges::any_of(entries,
                               [&](const FolderEntry& entry) { return strcasecmp(entry.name.c_str(), wanted) == 0; });
  };
  return lower(name) == ".git" || (has("HEAD") && (has("commondir") || (has("objects") && has("refs"))));
}

std::optional<std::string> harmless_part(std::string_view cased, std::string_view bytes) {
  const std::string path = lower(cased);
  const auto all_if = [&](bool is_harmless) { return is_harmless ? std::optional<std::string>(bytes) : std::nullopt; };
  if (path.ends_with("commondir")) return all_if(bytes == "../..\n" && is_one_of("*worktrees/*/commondir", path));
  // Without a HEAD that it can read, git would look for the repository among the project's own files.
  if (path == "head") {
    return all_if(bytes.starts_with("ref: refs/") ||
                  (bytes.size() > 40 && std::ranges::all_of(bytes.substr(0, 40), absl::ascii_isxdigit)));
  }
  // The name of a merge strategy is part of a program's, and so a slash would make it a path.
  if (!path.ends_with("todo"))
    return all_if(bytes.find('/') == std::string_view::npos && bytes.find("fake") == std::string_view::npos);
  std::string steps;
  for (const std::string_view line : split(bytes, '\n')) {
    const std::string word(trim(line).substr(0, trim(line).find(' ')));
    steps += fmt::format("{}{}\n", word.empty() || is_one_of(kSteps, word) ? "" : "# ", line);
  }
  if (!steps.empty()) steps.pop_back();
  return steps;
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
    const std::string removed = settings.empty() ? before[name].front().pattern() : "";
    if (removed == "submodule.*.url" || is_one_of(kChoicesOfRemote, removed) ||
        std::ranges::all_of(settings.empty() ? before[name] : settings, may_change)) {
      replaced.insert(name);
    } else {
      merged.refused.push_back(name);
    }
  }
  for (const std::string& name : merged.refused) {  // a remote is changed whole or not at all
    if (!is_one_of("remote.*.url", name)) continue;
    for (const char* key : {"fetch", "tagopt"}) replaced.erase(name.substr(0, name.rfind('.') + 1) + key);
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

std::string config_for_sandbox(const std::string& host, bool is_mirror) {
  const auto is_left_out = [](const GitSetting& setting) {
    // A helper that takes its password from a variable, which may hold a placeholder, is of use.
    if (setting.section == "credential") return is_one_of("*password=[!$]*", setting.value.value_or(""));
    return is_one_of(
        "*.extraheader *pass *password *token *secret http.proxy http.*.proxy *.gpgsign gc.packrefs index.threads "
        "index.record*",
        setting.pattern());
  };
  std::vector<GitSetting> added;
  if (is_mirror) added.push_back({.section = "gc", .key = "packrefs", .value = "false"});
  return without_logins(edit_git_config(host, is_left_out, added).value_or(""));
}

}  // namespace ng
