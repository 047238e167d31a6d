#include "launcher/isolation/git_mirror.h"

#include <fcntl.h>

#include <climits>

#include "common/error.h"
#include "common/text.h"
#include "formats/git_index.h"
#include "formats/tool_settings.h"
#include "io/file.h"
#include "io/folder.h"
#include "io/path.h"
#include "launcher/isolation/git_rules.h"

namespace ng {
namespace {

std::optional<std::string> content_of(const Fd& side, const std::string& path, const FileState& state, size_t most) {
  if (!state.exists() || S_ISDIR(state.mode)) return "";
  return state.bytes ? state.bytes : read_at(side.get(), path, most);
}

size_t bound_for(GitFile kind) { return kind == GitFile::kConfig ? bound::kSettingsBytes : bound::kMirroredBytes; }

bool adds_submodules(std::string_view before, std::string_view after, size_t hash_size) {
  const auto added = submodules_in(after, hash_size);
  if (!added || added->empty()) return !added;
  return !std::ranges::includes(submodules_in(before, hash_size).value_or(std::set<std::string>{}), *added);
}

}  // namespace

GitMirror::GitMirror(Repository repository, Fd inside, Findings& findings)
    : repository_(std::move(repository)),
      host_(must(open_without_links(AT_FDCWD, repository_.path, O_PATH), "open " + repository_.path)),
      inside_(std::move(inside)),
      findings_(findings) {}

void GitMirror::list(const Fd& side, const std::string& folder, Listing& into) {
  Fd opened(open_without_links(side.get(), folder.empty() ? "." : folder, O_RDONLY | O_DIRECTORY));
  if (!opened && errno != ENOENT && errno != ENOTDIR && errno != ELOOP) {  // what it holds is not gone, only unseen
    for (auto at = known_.lower_bound(folder); at != known_.end() && at->first.starts_with(folder); ++at) {
      into[at->first] = &side == &host_ ? at->second.on_host : at->second.inside;
    }
  }
  bool has_head = folder.empty();
  std::vector<std::string> below;
  for (const auto& [name, type] : entries_of(opened.get())) {
    const std::string path = folder + name;
    const GitFile kind = kind_of_git_file(path);
    has_head |= name == "HEAD";
    if (kind == GitFile::kIgnored || (kind == GitFile::kForeign && &side == &host_)) continue;
    if (is_within_any(repository_.path + "/" + path, repository_.apart)) continue;
    if (into.size() >= bound::kMirroredFiles)
      throw Error("{} holds over {} files of git's own", repository_.path, bound::kMirroredFiles);
    const FileState& state = into[path] = FileState(opened.get(), name, bound::kSmallFileBytes);
    if (S_ISDIR(state.mode) && kind != GitFile::kForeign && path.size() < PATH_MAX / 2) below.push_back(path + "/");
  }
  // Unlike inotify, this takes no time to end. Any other folder's changes come with these, or with the next round.
  if (has_head && watched_.size() < bound::kWatchedGitFolders && !watched_.contains({side.get(), folder})) {
    fcntl(opened.get(), F_NOTIFY, DN_CREATE | DN_DELETE | DN_RENAME | DN_MODIFY | DN_MULTISHOT);
    watched_[{side.get(), folder}] = std::move(opened);
  }
  opened.reset();
  for (const std::string& path : below) list(side, path, into);
}

bool GitMirror::pass(Pass pass) {
  Listing on_host;
  Listing inside;
  list(host_, "", on_host);
  list(inside_, "", inside);
  for (const Listing* listing : {&on_host, &inside}) {
    for (const auto& [path, state] : *listing) known_.try_emplace(path);
  }
  std::vector<std::string> changed;
  std::vector<std::string> removed;
  for (const auto& [path, known] : known_) {
    const bool is_outward = inside[path] != known.inside;
    if (!is_outward && on_host[path] == known.on_host) continue;
    ((is_outward ? inside : on_host)[path].exists() ? changed : removed).push_back(path);
  }
  changed.insert(changed.end(), removed.rbegin(), removed.rend());  // a folder after what it held
  bool is_finished = true;
  is_settled_ = true;
  for (const std::string& path : changed) {
    Known& known = known_[path];
    const Result result = inside[path] != known.inside ? copy_out(path, on_host[path], inside[path], known, pass)
                                                       : copy_in(path, on_host[path], inside[path], known);
    is_finished &= result != Result::kLocked;
    is_settled_ &= result == Result::kDone;
  }
  std::erase_if(known_, [](const auto& each) {
    return !each.second.on_host.exists() && !each.second.inside.exists() && each.second.original.empty();
  });
  is_first_ = false;
  return is_finished;
}

GitMirror::Result GitMirror::copy_in(const std::string& path, const FileState& on_host, const FileState& inside,
                                     Known& known) {
  const GitFile kind = kind_of_git_file(path);
  std::optional<std::string> bytes = content_of(host_, path, on_host, bound_for(kind));
  if (bytes && kind == GitFile::kConfig && S_ISREG(on_host.mode)) {
    if (is_first_) known.original = *bytes;
    bytes = config_for_sandbox(*bytes);
  } else if (bytes && path.ends_with("FETCH_HEAD")) {
    bytes = without_logins(*bytes);
  }
  FileState made = inside;
  if (const Result result = bytes ? put(inside_, path, made, on_host, *bytes) : Result::kDone; result != Result::kDone)
    return Result::kLater;
  if (!bytes && is_first_ && errno != EACCES)
    throw Error("{} is larger than {}, which --isolate cannot mirror", shown(path), size_text(bound_for(kind)));
  known.on_host = on_host;
  known.inside = made;
  if (kind == GitFile::kConfig) known.given = bytes.value_or("");
  return Result::kDone;
}

GitMirror::Result GitMirror::copy_out(const std::string& path, const FileState& on_host, const FileState& inside,
                                      Known& known, Pass pass) {
  const GitFile kind = kind_of_git_file(path);
  const auto leave = [&](bool is_told) {
    is_told ? void(kept_out_.insert(path)) : void(kept_out_.erase(path));
    known.inside = inside;
    return Result::kDone;
  };
  if (S_ISDIR(inside.mode) ? S_ISDIR(on_host.mode) : !inside.exists() && !on_host.exists()) {
    known.on_host = on_host;
    return leave(false);
  }
  if (kind == GitFile::kRuns || kind == GitFile::kForeign)
    return leave(kind == GitFile::kForeign || !S_ISDIR(inside.mode));
  const bool is_plain = !inside.exists() || S_ISREG(inside.mode) || (S_ISDIR(inside.mode) && kind == GitFile::kData);
  const bool keeps_type = !inside.exists() || !on_host.exists() || ((inside.mode ^ on_host.mode) & S_IFMT) == 0;
  if (!is_plain || !keeps_type || S_ISLNK(on_host.mode) ||
      is_within_any(repository_.path + "/" + path, repository_.frozen))
    return leave(true);

  const std::optional<std::string> changed = content_of(inside_, path, inside, bound_for(kind));
  const bool is_contested = on_host != known.on_host && on_host.exists();
  const bool needs_hosts = kind == GitFile::kConfig || kind == GitFile::kIndex || is_contested;
  const std::optional<std::string> hosts = needs_hosts ? content_of(host_, path, on_host, bound_for(kind)) : "";
  if (!changed || !hosts) return leave(true);
  std::string bytes = *changed;
  FileState like = inside;
  MergedConfig merged;
  if (kind == GitFile::kChecked || kind == GitFile::kCommonDir) {
    if (inside.exists() ? !is_harmless(path, bytes) : lower(path) == "head") return leave(true);
  } else if (kind == GitFile::kIndex) {
    if (pass == Pass::kRunning && inside.exists() && adds_submodules(*hosts, bytes, repository_.hash_size))
      return Result::kLater;
  } else if (kind == GitFile::kConfig) {
    merged = merge_git_config(known.original, *hosts, known.given, bytes);
    bytes = merged.text;
    if (on_host.exists() && !bytes.empty()) like = on_host;
  }

  FileState made = on_host;
  const bool is_same = kind == GitFile::kConfig && bytes == *hosts;
  if (const Result result = is_same ? Result::kDone : put(host_, path, made, like, bytes); result != Result::kDone) {
    if (pass != Pass::kLast) return result;
    FileState none;
    const bool is_saved = put(host_, path + ".from-sandbox", none, like, bytes) == Result::kDone;
    is_saved ? findings_.conflicts.add(shown(path) + ".from-sandbox") : findings_.failures.add(shown(path));
  } else if (is_contested && path.ends_with("packed-refs") &&
             *hosts != bytes) {  // the one such file with history in it
    FileState other(host_.get(), path + ".from-host", 0);
    if (put(host_, path + ".from-host", other, on_host, *hosts) == Result::kDone)
      findings_.conflicts.add(shown(path) + ".from-host");
  }
  for (const std::string& name : merged.refused) findings_.kept_out.add(fmt::format("{} in {}", name, shown(path)));
  for (const std::string& url : merged.urls) findings_.urls.add(without_logins(url));
  if (kind == GitFile::kConfig) known.given = *changed;
  if (kind != GitFile::kConfig || !is_contested) known.on_host = made;  // otherwise the host's changes go in next
  return leave(false);
}

GitMirror::Result GitMirror::put(const Fd& side, const std::string& path, FileState& state, const FileState& like,
                                 const std::string& bytes) {
  const size_t slash = path.rfind('/');
  const std::string name = path.substr(slash + 1);
  const Fd parent(
      open_without_links(side.get(), slash == std::string::npos ? "." : path.substr(0, slash), O_PATH | O_DIRECTORY));
  const int folder = parent.get();
  struct stat owner{};
  fstat(host_.get(), &owner);
  const auto give_away = [&](const std::string& made) {  // when root works in someone else's repository
    if (geteuid() == 0) std::ignore = fchownat(folder, made.c_str(), owner.st_uid, owner.st_gid, AT_SYMLINK_NOFOLLOW);
  };
  if (!like.exists()) {
    // A folder stays if it has something in it that is not mirrored.
    if (FileState(folder, name, bound::kSmallFileBytes) != state) return Result::kLocked;
    if (unlinkat(folder, name.c_str(), S_ISDIR(state.mode) ? AT_REMOVEDIR : 0) == 0) state = {};
    return Result::kDone;
  }
  if (!S_ISREG(like.mode)) {
    unlinkat(folder, name.c_str(), 0);
    if (S_ISDIR(like.mode) && mkdirat(folder, name.c_str(), (owner.st_mode & 0777) | 0700) == 0) give_away(name);
    if (S_ISLNK(like.mode)) std::ignore = symlinkat(bytes.c_str(), folder, name.c_str());
    state = FileState(folder, name, 0);
    return Result::kDone;
  }
  const std::string lock = name + ".lock";
  const mode_t mode = (like.mode & (&side == &host_ ? 0664 : 0777)) | S_IRUSR;
  const Fd file(openat(folder, lock.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  if (!file) return errno == EEXIST ? Result::kLocked : Result::kLater;
  give_away(lock);
  // git trusts what an index says of a file only if the index is the newer of the two.
  const std::array<timespec, 2> times{like.modified, like.modified};
  const bool is_current = FileState(folder, name, bound::kSmallFileBytes) == state;
  if (is_current && write_all(file.get(), bytes) && (name != "index" || futimens(file.get(), times.data()) == 0) &&
      renameat(folder, lock.c_str(), folder, name.c_str()) == 0) {
    state = FileState(file, bytes, bound::kSmallFileBytes);
    return Result::kDone;
  }
  unlinkat(folder, lock.c_str(), 0);
  return is_current ? Result::kLater : Result::kLocked;
}

void GitMirror::finish() {
  if (!is_settled_) pass(Pass::kLast);
  for (const std::string& path : kept_out_) findings_.kept_out.add(shown(path));
}

}  // namespace ng
