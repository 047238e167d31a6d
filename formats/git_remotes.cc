#include "formats/git_remotes.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <map>

#include "common/error.h"
#include "common/limits.h"
#include "common/text.h"
#include "formats/import.h"
#include "formats/sources.h"
#include "formats/tool_settings.h"
#include "io/file.h"
#include "io/path.h"

namespace ng {
namespace {

using GitSettings = std::vector<GitSetting>;

// The longest prefix wins, and of equal ones the first.
std::optional<std::string> rewritten(const std::string& url, const GitSettings& settings, std::string_view pattern) {
  std::optional<std::string> result;
  size_t longest = 0;
  for (const GitSetting& each : settings) {
    if (!each.value || each.value->size() <= longest || each.pattern() != pattern || !url.starts_with(*each.value))
      continue;
    longest = each.value->size();
    result = each.subsection.value_or("") + url.substr(longest);
  }
  return result;
}

std::string host_behind(const std::string& alias, std::string_view ssh_config) {
  bool applies = false;
  for (const std::string_view line : split(ssh_config, '\n')) {
    const std::vector<std::string> words = words_of(lower(line), " \t\r=\"");
    if (words.size() < 2) continue;
    if (words[0] == "host" || words[0] == "match")
      applies = words[0] == "host" && std::find(words.begin() + 1, words.end(), alias) != words.end();
    if (applies && words[0] == "hostname" && words[1].find('%') == std::string::npos) return words[1];
  }
  return alias;
}

std::string text_if_there(const std::string& path) {
  return is_regular_file(path) ? read_file(path, bound::kSettingsBytes) : "";
}

std::string setting_of(const GitSettings& settings, const std::string& name) {
  const auto found = std::ranges::find(settings.rbegin(), settings.rend(), name, &GitSetting::name);
  return found == settings.rend() ? "" : found->value.value_or("");
}

class CheckoutReader {
 public:
  Checkout read(const std::string& directory) && {
    std::string& top = checkout_.top = real_path(directory);
    while (!top.empty() && type_of(top + "/.git") == 0) top = parent_of(top);
    if (top.empty()) return {};
    const std::string home = own_variable("HOME");
    const std::string folder = own_variable("XDG_CONFIG_HOME");
    if (const std::string own = own_variable("GIT_CONFIG_GLOBAL"); own.empty()) {
      add_settings((folder.empty() ? home + "/.config" : folder) + "/git/config");
      add_settings(home + "/.gitconfig");
    } else {
      add_settings(own);
    }
    add_settings(common_folder(top + "/.git") + "/config");
    ssh_config_ = access((home + "/.ssh/config").c_str(), R_OK) == 0 ? text_if_there(home + "/.ssh/config") : "";
    add_remotes();
    const auto origin = std::ranges::find(checkout_.remotes, "origin", &Remote::name);
    add_submodules(top, origin == checkout_.remotes.end() ? RemoteUrl() : origin->fetch);
    return std::move(checkout_);
  }

 private:
  // A linked work tree and a submodule have a file that names their folder.
  static std::string common_folder(std::string git) {
    constexpr std::string_view kPointer = "gitdir:";
    if (const std::string text = text_if_there(git); text.starts_with(kPointer))
      git = path_from(parent_of(git), std::string(trim(text.substr(kPointer.size()))));
    const std::string common(trim(text_if_there(git + "/commondir")));
    return common.empty() ? git : path_from(git, common);
  }

  static GitSettings settings_in(const std::string& path) {
    auto settings = parse_git_config(text_if_there(path));
    if (!settings)
      throw Error("{} is not in the form of git's configuration; `git config --list --file` shows where",
                  printable(path));
    return *std::move(settings);
  }

  void add_settings(const std::string& path) { std::ranges::move(settings_in(path), std::back_inserter(settings_)); }

  bool is_full() { return checkout_.is_cut |= ++seen_ > bound::kGitRemotes; }

  void add_remotes() {
    std::vector<Remote>& remotes = checkout_.remotes;
    for (const GitSetting& each : settings_) {
      if (each.pattern() != "remote.*.url" || !each.value || !each.subsection) continue;
      if (std::ranges::count(remotes, *each.subsection, &Remote::name) != 0) continue;
      if (is_full()) break;
      const std::string push = setting_of(settings_, "remote." + *each.subsection + ".pushurl");
      remotes.push_back({*each.subsection, read_remote_url(*each.value, settings_, ssh_config_),
                         read_remote_url(push.empty() ? *each.value : push, settings_, ssh_config_, push.empty())});
    }
    std::ranges::stable_partition(remotes, [](const Remote& each) { return each.name == "origin"; });
    // A sandbox can add a remote and make it the default, and must not choose the host that gets the token.
    const std::string host = remotes.empty() ? "" : remotes.front().push.host;
    const std::string preferred = setting_of(settings_, "remote.pushdefault");
    std::ranges::stable_partition(remotes,
                                  [&](const Remote& each) { return each.name == preferred && each.push.host == host; });
  }

  // The repository's author wrote these, so no link is followed. Those that are checked out may have their own.
  void add_submodules(const std::string& folder, const RemoteUrl& base) {
    const std::string file = folder + "/.gitmodules";
    if (real_path(file) != file) return;
    const GitSettings modules = settings_in(file);
    std::map<std::optional<std::string>, std::string> paths;
    for (const GitSetting& each : modules) {
      if (each.key == "path") paths[each.subsection] = each.value.value_or("");
    }
    for (const GitSetting& each : modules) {
      if (each.pattern() != "submodule.*.url" || !each.value) continue;
      if (is_full()) return;
      std::string url = folder == checkout_.top ? setting_of(settings_, each.name()) : "";
      if (url.empty()) url = *each.value;
      if (is_one_of("./* ../*", url) && !base.host.empty())
        url = "https://" + base.host + std::filesystem::path("/" + base.path + "/" + url).lexically_normal().string();
      const RemoteUrl module = checkout_.submodules.emplace_back(read_remote_url(url, settings_, ssh_config_));
      const std::string& path = paths[each.subsection];
      if (!path.empty()) add_submodules(fmt::format("{}/{}", folder, path), module);
    }
  }

  Checkout checkout_;
  GitSettings settings_;  // the user's, then the repository's
  std::string ssh_config_;
  size_t seen_ = 0;
};

}  // namespace

RemoteUrl read_remote_url(const std::string& written, const GitSettings& settings, std::string_view ssh_config,
                          bool for_push) {
  RemoteUrl remote{.written = without_logins(written)};
  auto changed = for_push ? rewritten(written, settings, "url.*.pushinsteadof") : std::nullopt;
  if (!changed) changed = rewritten(written, settings, "url.*.insteadof");
  std::string text = without_logins(changed.value_or(written));
  if (const size_t colon = text.find(':'); text.find("://") == std::string::npos) {
    if (colon >= text.find('/') || text.find("::") == colon) return remote;  // a folder, or a program's to read
    text = "ssh://" + text.replace(colon, 1, "/");
  }
  const SplitUrl url = split_url(text);
  const bool is_ssh = is_one_of("ssh git+ssh ssh+git", url.scheme);
  if (!is_ssh && !is_one_of("https http git", url.scheme)) return remote;
  // Another protocol's port says nothing of HTTPS.
  remote.host =
      url.scheme == "https" && !url.host.ends_with(":443") ? url.host : url.host.substr(0, url.host.rfind(':'));
  if (is_ssh) remote.host = host_behind(remote.host, ssh_config);
  if (is_ssh && is_one_of("ssh.github.com altssh.gitlab.com altssh.bitbucket.org", remote.host))
    remote.host.erase(0, remote.host.find('.') + 1);
  remote.path = url.path.substr(std::min(url.path.find_first_not_of('/'), url.path.size()));
  return remote;
}

Checkout read_checkout(const std::string& directory) { return CheckoutReader().read(directory); }

}  // namespace ng
