#include "launcher/isolation/repository.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <filesystem>

#include "common/limits.h"
#include "common/text.h"
#include "formats/git_config.h"
#include "io/file.h"
#include "io/folder.h"
#include "io/path.h"

namespace ng {
namespace {

std::string small_file(const std::string& path) { return read_at(AT_FDCWD, path, bound::kSettingsBytes).value_or(""); }

std::string followed(const std::string& path) { return real_path(pointed_to(path, small_file(path))); }

std::vector<GitSetting> settings_of(const std::string& git_folder) {
  return parse_git_config(small_file(real_path(git_folder + "/config"))).value_or(std::vector<GitSetting>{});
}

// A linked work tree's folder does so in a file, and a submodule's in its configuration or by where it lies.
bool leads_back(const std::string& git_folder, const std::string& work_tree) {
  if (followed(git_folder + "/gitdir") == work_tree + "/.git") return true;
  constexpr std::string_view kModules = "/.git/modules/";
  const size_t modules = git_folder.find(kModules);
  if (modules != std::string::npos && std::string(git_folder).replace(modules, kModules.size(), "/") == work_tree)
    return true;
  return std::ranges::any_of(settings_of(git_folder), [&](const GitSetting& setting) {
    return setting.name() == "core.worktree" &&
           real_path(path_from(git_folder, setting.value.value_or(""))) == work_tree;
  });
}

}  // namespace

std::string pointed_to(const std::string& path, std::string_view bytes) {
  constexpr std::string_view kStart = "gitdir: ";
  if (lower(path).ends_with("/.git")) bytes = bytes.starts_with(kStart) ? bytes.substr(kStart.size()) : "";
  while (bytes.ends_with('\n') || bytes.ends_with('\r')) bytes.remove_suffix(1);
  return bytes.empty() || bytes.find('\0') != std::string_view::npos ? ""
                                                                     : path_from(parent_of(path), std::string(bytes));
}

std::optional<Repository> find_repository(const std::string& folder, const std::vector<std::string>& writable) {
  const std::string entry = folder + "/.git";
  const std::string own = type_of(entry) == S_IFDIR ? real_path(entry) : followed(entry);
  if (own.empty() || type_of(own + "/HEAD") != S_IFREG) return std::nullopt;
  if (!is_within_any(own, writable) && !leads_back(own, folder)) return std::nullopt;

  Repository repository{.path = own, .pointer = own == entry ? "" : entry};
  if (const std::string common = followed(own + "/commondir"); parent_of(own) == common + "/worktrees") {
    repository.path = common;
    if (!is_within_any(common, writable))
      repository.frozen = {common + "/HEAD", common + "/index", common + "/logs/HEAD"};
  }
  struct stat status{};
  const bool is_ours = stat(repository.path.c_str(), &status) == 0 && status.st_uid == geteuid();
  if (repository.path == folder || (access(repository.path.c_str(), W_OK) != 0 && (errno == EROFS || !is_ours)))
    return std::nullopt;
  repository.writable = writable;
  for (const GitSetting& setting : settings_of(repository.path)) {
    const std::string value = setting.value.value_or("");
    if (setting.name() == "extensions.objectformat" && value == "sha256") repository.hash_size = 32;
    if (setting.name() == "core.hookspath") repository.runs.push_back(path_from(folder, value));
    if (is_one_of("include.path includeif.*.path", setting.pattern()))
      repository.runs.push_back(path_from(repository.path, value));
  }
  for (const std::string& hook : matches(repository.path, "/hooks/*")) {
    if (!hook.ends_with(".sample") && !is_within(real_path(hook), repository.path))
      repository.runs.push_back(real_path(hook));
  }
  for (const std::string& path : repository.runs) {
    const std::string normal = std::filesystem::path(path).lexically_normal();
    if (is_within(normal, repository.path))
      repository.frozen.push_back(normal.substr(0, normal.find_last_not_of('/') + 1));
  }
  return repository;
}

}  // namespace ng
