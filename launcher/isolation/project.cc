#include "launcher/isolation/project.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "common/error.h"
#include "common/text.h"
#include "io/file.h"
#include "io/path.h"

namespace ng {
namespace {

// A socket that nobody serves never comes back, and a server inside may want its name. Asking with a datagram socket
// tells which it is, and the server notices nothing.
bool is_served(int folder, const std::string& name) {
  const Fd file(openat(folder, name.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
  const Fd probe(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sockaddr_un address{.sun_family = AF_UNIX};
  fmt::format_to_n(address.sun_path, sizeof address.sun_path - 1, "/proc/self/fd/{}", file.get());
  return connect(probe.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 ||
         errno != ECONNREFUSED;
}

bool is_below_dot_git(const std::string& path) { return (path + "/").find("/.git/") != std::string::npos; }

}  // namespace

Project::Project(std::vector<std::string> writable, const std::vector<std::string>& guarded, std::string state)
    : roots_(std::move(writable)), guarded_(guarded), state_(std::move(state)) {
  std::erase_if(guarded_, [&](const std::string& path) {
    return std::ranges::any_of(roots_, [&](const std::string& root) { return root != path && is_within(root, path); });
  });
  std::erase_if(roots_, [](const std::string& path) { return type_of(path) != S_IFDIR; });
  for (const std::string& folder : roots_) {
    std::optional<Repository> found = find_repository(folder, roots_);
    if (!found) continue;
    if (is_within_any(found->path + "/config", guarded)) guarded_configs.push_back(found->path + "/config");
    if (is_within_any(found->path, guarded)) continue;
    if (!found->pointer.empty()) pointers.push_back(found->pointer);
    if (is_within_any(found->path, mirrored_)) continue;
    found->apart = guarded;
    std::ranges::copy_if(roots_, std::back_inserter(found->apart),
                         [&](const std::string& root) { return root != found->path && is_within(root, found->path); });
    mirrored_.push_back(found->path);
    repositories.push_back(std::move(*found));
  }
  std::ranges::copy(mirrored_, std::back_inserter(roots_));
  std::ranges::sort(roots_);
  for (const std::string& root : std::exchange(roots_, {})) {
    if (!is_within_any(root, roots_)) roots_.push_back(root);
  }
  walk(Walk::kQuick, [&](const Sighting& sighting) { note(sighting); });
  for (Repository& repository : repositories) {
    for (const std::string& path : repository.runs) add_watched(path, runs_unasked_);
    for (const std::string& path : shared) {
      repository.apart.push_back(path);
      if (path.ends_with("/objects")) repository.frozen.push_back(parent_of(path) + "/hooks");  // a submodule's too
    }
  }
  std::erase_if(shared, [&](const std::string& path) { return is_within_any(path, guarded); });
}

void Project::walk(Walk walk, const std::function<void(const Sighting&)>& visit) const {
  for (const std::string& root : roots_) walk_project(root, mirrored_, walk, visit);
}

void Project::note(const Sighting& sighting) {
  if (git_files_.size() + sockets.size() > bound::kWatchedFiles) {
    throw Error("the writable folders hold over {} sockets and files that git runs; start in a smaller one",
                bound::kWatchedFiles);
  }
  switch (sighting.kind) {
    case Sighting::kSocket:
      if (is_served(sighting.folder, sighting.name)) sockets.push_back(sighting.path);
      return;
    case Sighting::kUnlisted:
      return sockets.push_back(sighting.path);
    case Sighting::kSharedFolder:
      return shared.push_back(sighting.path);
    case Sighting::kRunsUnasked:
      return add_watched(sighting.path, runs_unasked_);
    case Sighting::kGitPointer:
    case Sighting::kGitFile:
      break;
  }
  const FileState& state = git_files_[sighting.path] = {sighting.folder, sighting.name,
                                                        kept_bytes_ < bound::kWatchedBytes ? bound::kSettingsBytes : 0};
  kept_bytes_ += state.bytes ? state.bytes->size() : 0;
  const GitFile kind = kind_of_git_file(sighting.in_git);
  if (S_ISREG(state.mode) && state.bytes && is_below_dot_git(sighting.path) &&
      (kind == GitFile::kConfig || kind == GitFile::kRuns)) {
    movable_.emplace(sighting.in_git, *state.bytes);
  }
  // `git status` goes into a submodule unasked.
  const std::string target =
      sighting.kind == Sighting::kGitPointer ? real_path(pointed_to(sighting.path, state.bytes.value_or(""))) : "";
  const auto has_it = [&](const std::string& folder) {
    return is_within(target, folder) && target.find("/modules/", folder.size()) != std::string::npos;
  };
  if (std::ranges::any_of(mirrored_, has_it)) pointers.push_back(sighting.path);
}

// It follows links, as the tools do, but only within the writable folders.
void Project::add_watched(const std::string& path, Files& into, size_t depth) const {
  if (!state_.empty() && is_within(path, state_)) return;
  if (into.size() >= bound::kWatchedFiles || depth > bound::kWatchedDepth)
    return void(into[path + " (too large to check)"]);
  const std::string real = real_path(path);
  const bool is_ours = is_within_any(real, roots_) && !is_within_any(real, mirrored_);
  if (!is_ours) {
    if (const FileState link(AT_FDCWD, path, 0); S_ISLNK(link.mode)) into[path] = link;
  } else if (const Fd folder{open_without_links(AT_FDCWD, real, O_RDONLY | O_DIRECTORY)}) {
    const auto entries = try_entries_of(folder.get());
    if (!entries) return void(into[path + " (cannot be listed)"]);
    for (const auto& [name, type] : *entries) {
      if (into.size() <= bound::kWatchedFiles && name != "node_modules")
        add_watched(path + "/" + name, into, depth + 1);
    }
  } else {
    const FileState& state =
        into[path] = {AT_FDCWD, real, kept_bytes_ < bound::kWatchedBytes ? bound::kSmallFileBytes : 0};
    kept_bytes_ += state.bytes ? state.bytes->size() : 0;
  }
}

// It must be one that check() comes to, and that no checkout can bring or replace: git checks out nothing below a .git.
bool Project::is_checked_git_folder(const std::string& written) const {
  const std::string real = real_path(written);
  if (real.empty() || !is_within_any(real, roots_)) return false;
  const auto mirror =
      std::ranges::find_if(mirrored_, [&](const std::string& folder) { return is_within(real, folder); });
  if (mirror == mirrored_.end() ? !is_below_dot_git(real)
                                : !is_one_of("/ /modules/* /worktrees/*", real.substr(mirror->size()) + "/"))
    return false;
  const std::vector<std::string> steps = steps_to(written);
  if (std::ranges::any_of(steps, [](const std::string& step) { return !link_at(AT_FDCWD, step).empty(); }))
    return false;
  const Fd folder(open_without_links(AT_FDCWD, real, O_RDONLY | O_DIRECTORY));
  const auto entries = try_entries_of(folder.get());
  return entries && is_git_folder(real.substr(real.rfind('/') + 1), *entries);
}

void Project::disarm(const Sighting& sighting, Findings& findings) const {
  if (is_within_any(sighting.path, guarded_)) return;  // whatever has changed there, the host did it
  const int folder = sighting.folder;
  const char* name = sighting.name.c_str();
  const FileState state(folder, sighting.name, bound::kSettingsBytes);
  const auto before = git_files_.find(sighting.path);
  if (!state.exists() || (before != git_files_.end() && before->second == state)) return;

  const GitFile kind = sighting.kind == Sighting::kGitPointer ? GitFile::kCommonDir : kind_of_git_file(sighting.in_git);
  const bool is_text = S_ISREG(state.mode) && state.bytes;
  if (is_text && (lower(sighting.in_git) == "head" || movable_.contains({sighting.in_git, *state.bytes}))) return;
  if (is_text && kind == GitFile::kCommonDir) {
    const std::string_view down = std::string_view(*state.bytes).substr(state.bytes->starts_with("gitdir: ") ? 8 : 0);
    const bool goes_up_first = down.find("..", down.find_first_not_of("./")) == std::string_view::npos;
    if (goes_up_first && is_checked_git_folder(pointed_to(sighting.path, *state.bytes))) return;
  }
  MergedConfig merged{.refused = {""}};
  if (kind == GitFile::kConfig) {
    const bool was_text = before != git_files_.end() && S_ISREG(before->second.mode);
    merged.text = was_text ? before->second.bytes.value_or("") : "";
    if (is_text) merged = merge_git_config(merged.text, merged.text, merged.text, *state.bytes);
  } else if (kind == GitFile::kChecked && is_text) {
    merged.text = harmless_part(sighting.in_git, *state.bytes).value_or("");
  }
  if (is_text && merged.text == *state.bytes) return;

  if (struct stat status{}; fstat(folder, &status) == 0 && (status.st_mode & S_IWUSR) == 0)
    fchmod(folder, status.st_mode | S_IWUSR);
  const std::string aside = sighting.name + std::string(kSetAside);
  const bool is_kept =
      !merged.refused.empty() && S_ISREG(state.mode) && renameat(folder, name, folder, aside.c_str()) == 0;
  if (!is_kept && unlinkat(folder, name, 0) != 0) return findings.failures.add(findings.shown(sighting.path));
  if (!merged.refused.empty())
    findings.set_aside.add(findings.shown(sighting.path) + std::string(is_kept ? kSetAside : ""));
  if (merged.text.empty()) return;
  const Fd file(openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, is_text ? state.mode & 0664 : 0600));
  if (!write_all(file.get(), merged.text)) findings.failures.add(findings.shown(sighting.path));
}

void Project::check(Findings& findings) const {
  Files now;
  for (const Repository& repository : repositories) {
    for (const std::string& path : repository.runs) add_watched(path, now);
  }
  walk(Walk::kWhole, [&](const Sighting& sighting) {
    if (sighting.kind == Sighting::kGitPointer || sighting.kind == Sighting::kGitFile) disarm(sighting, findings);
    if (sighting.kind == Sighting::kRunsUnasked && now.size() <= bound::kWatchedFiles) add_watched(sighting.path, now);
    const bool is_unseen = sighting.kind == Sighting::kUnlisted && std::ranges::count(sockets, sighting.path) == 0;
    if (is_unseen) findings.failures.add(findings.shown(sighting.path));
  });
  for (const auto& [path, state] : now) {
    const auto before = runs_unasked_.find(path);
    if (before == runs_unasked_.end() || before->second != state) findings.runs_unasked.add(findings.shown(path));
  }
  for (const auto& [path, state] : runs_unasked_) {
    if (!now.contains(path)) findings.runs_unasked.add(findings.shown(path) + " (removed)");
  }
}

}  // namespace ng
