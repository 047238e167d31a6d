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

constexpr std::string_view kWorkTreeLinks = "worktrees/*/gitdir modules/*/worktrees/*/gitdir";

std::optional<std::string> content_of(const Fd& side, const std::string& path, const FileState& state, size_t most) {
  if (!state.exists() || S_ISDIR(state.mode)) return "";
  return state.bytes ? state.bytes : read_at(side.get(), path, most);
}

size_t bound_for(GitFile kind) { return kind == GitFile::kConfig ? bound::kSettingsBytes : bound::kMirroredBytes; }

bool adds_submodules(const std::optional<GitIndex>& before, const std::optional<GitIndex>& after) {
  return !after || after->may_have_others ||
         !std::ranges::includes(before.value_or(GitIndex{}).submodules, after->submodules);
}

}  // namespace

GitMirror::GitMirror(Repository repository, Fd inside, Findings& findings)
    : repository_(std::move(repository)),
      host_(must(open_without_links(AT_FDCWD, repository_.path, O_PATH), "open " + repository_.path)),
      inside_(std::move(inside)),
      findings_(findings) {}

GitMirror::~GitMirror() try {
  for (auto& [path, known] : known_) {
    if (known.lock.exists()) put(host_, path + ".lock", known.lock, {}, "");
  }
} catch (const std::exception&) {
  return;
}

void GitMirror::list(const Fd& side, const std::string& folder, Listing& into) {
  Fd opened(open_without_links(side.get(), folder.empty() ? "." : folder, O_RDONLY | O_DIRECTORY));
  if (!opened && errno != ENOENT && errno != ENOTDIR && errno != ELOOP) {  // what it holds is not gone, only unseen
    for (auto at = known_.lower_bound(folder); at != known_.end() && at->first.starts_with(folder); ++at) {
      into[at->first] = &side == &host_ ? at->second.on_host : at->second.inside;
    }
  }
  bool has_head = folder.empty();
  std::vector<std::string> below;
  for (const auto& [name, type] : entries_of(opened.get(), repository_.path + "/" + folder)) {
    const std::string path = folder + name;
    const GitFile kind = kind_of_git_file(path, type == DT_DIR);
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
  } else {
    opened.reset();
  }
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

bool GitMirror::leads_to_the_sandbox(const std::string& path, std::string_view gitdir) const {
  return is_within_any(real_path(parent_of(pointed_to(repository_.path + "/" + path, gitdir))), repository_.writable);
}

// To git in the sandbox, another work tree seems to be gone. Unless that is locked, git prunes it, and then its
// commits.
void GitMirror::freeze_work_tree(const std::string& folder) {
  repository_.frozen.push_back(repository_.path + "/" + folder);
  repository_.apart.push_back(repository_.path + "/" + folder + "/locked");
  FileState none;
  put(inside_, folder + "/locked", none, FileState::plain(), "outside the sandbox\n");
}

GitMirror::Result GitMirror::copy_in(const std::string& path, const FileState& on_host, const FileState& inside,
                                     Known& known) {
  const GitFile kind = kind_of_git_file(path, S_ISDIR(on_host.mode));
  std::optional<std::string> bytes = content_of(host_, path, on_host, bound_for(kind));
  if (!bytes && is_first_ && S_ISREG(on_host.mode) && faccessat(host_.get(), path.c_str(), R_OK, 0) == 0) {
    throw Error("{} is larger than {}, which --isolate cannot mirror", shown(path), size_text(bound_for(kind)));
  }
  if (bytes && S_ISREG(on_host.mode)) {
    if (kind == GitFile::kConfig && is_first_) known.original = *bytes;
    if (kind == GitFile::kConfig) bytes = config_for_sandbox(*bytes, path.ends_with("config"));
    if (path.ends_with("FETCH_HEAD")) bytes = without_logins(*bytes);
    if (is_one_of(kWorkTreeLinks, path) && !known.on_host.exists() && !leads_to_the_sandbox(path, *bytes))
      freeze_work_tree(parent_of(path));
  }
  FileState made = inside;
  if (bytes && put(inside_, path, made, on_host, *bytes) != Result::kDone) return Result::kLater;
  known.on_host = on_host;
  known.inside = made;
  if (kind == GitFile::kConfig) known.given = bytes.value_or("");
  if (kind == GitFile::kIndex)
    known.staged = read_git_index(bytes.value_or(""), repository_.hash_size).value_or(GitIndex{}).staged;
  return Result::kDone;
}

GitMirror::Result GitMirror::copy_out(const std::string& path, const FileState& on_host, const FileState& inside,
                                      Known& known, Pass pass) {
  const GitFile kind = kind_of_git_file(path, S_ISDIR((inside.exists() ? inside : on_host).mode));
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
  const bool is_frozen = S_ISLNK(on_host.mode) || is_within_any(repository_.path + "/" + path, repository_.frozen);
  if (!is_plain || !keeps_type || is_frozen) return leave(true);

  const std::optional<std::string> changed = content_of(inside_, path, inside, bound_for(kind));
  if (!changed && FileState(inside_.get(), path, bound::kSmallFileBytes) != inside) return Result::kLater;
  if (!changed) findings_.failures.add(shown(path));
  std::optional<std::string> bytes = changed;
  if (bytes && inside.exists()) {
    if (kind == GitFile::kChecked || kind == GitFile::kCommonDir) bytes = harmless_part(path, *changed);
    if (is_one_of(kWorkTreeLinks, lower(path)) && !leads_to_the_sandbox(path, *changed)) bytes.reset();
  } else if (lower(path) == "head") {
    bytes.reset();
  }
  if (!bytes) return leave(true);

  const Change change{path, on_host, inside, *bytes, pass};
  const Result result = kind == GitFile::kConfig  ? write_config(change, known)
                        : kind == GitFile::kIndex ? write_index(change, known)
                                                  : write(change, known, path.ends_with("packed-refs"));
  if (result == Result::kHostWins) return copy_in(path, on_host, inside, known);
  return result == Result::kDone ? leave(bytes != changed) : result;
}

GitMirror::Result GitMirror::write_config(const Change& change, Known& known) {
  const std::optional<std::string> hosts = content_of(host_, change.path, change.on_host, bound::kSettingsBytes);
  if (!hosts) return Result::kLater;
  const MergedConfig merged = merge_git_config(known.original, *hosts, known.given, change.bytes);
  const FileState before = known.on_host;
  const FileState& like = change.on_host.exists() && !merged.text.empty() ? change.on_host : change.like;
  const Result result = merged.text == *hosts
                            ? Result::kDone
                            : write({change.path, change.on_host, like, merged.text, change.pass}, known, false);
  if (result != Result::kDone) return result;
  if (before != change.on_host) known.on_host = before;  // so that the host's own changes go in next
  known.given = change.bytes;
  for (const std::string& name : merged.refused)
    findings_.kept_out.add(fmt::format("{} in {}", name, shown(change.path)));
  for (const std::string& url : merged.urls) findings_.urls.add(without_logins(url));
  return result;
}

GitMirror::Result GitMirror::write_index(const Change& change, Known& known) {
  const auto ours = read_git_index(change.bytes, repository_.hash_size);
  const auto hosts = read_git_index(content_of(host_, change.path, change.on_host, bound::kMirroredBytes).value_or(""),
                                    repository_.hash_size);
  const bool has_host_staged = change.on_host != known.on_host && hosts && hosts->staged != known.staged;
  const bool waits = change.pass == Pass::kRunning && change.like.exists() && adds_submodules(hosts, ours);
  const bool is_only_renewed =
      ours && ours->staged == known.staged &&
      (has_host_staged || (!known.lock.exists() && FileState(host_.get(), change.path + ".lock", 0).exists()));
  // A commit on the host, from the index as it was, would undo the sandbox's.
  if (known.lock.exists() != (waits && !is_only_renewed)) {
    put(host_, change.path + ".lock", known.lock, known.lock.exists() ? FileState() : FileState::plain(),
        "namegate holds this until its sandbox ends\n");
  }
  if (is_only_renewed) return Result::kHostWins;
  const Result result = waits ? Result::kLater : write(change, known, has_host_staged);
  if (result == Result::kDone) known.staged = ours ? ours->staged : 0;
  return result;
}

// `is_precious`: if the host has changed the file too, its version is kept beside it.
GitMirror::Result GitMirror::write(const Change& change, Known& known, bool is_precious) {
  const std::string& path = change.path;
  const auto save = [&](const char* ending, const std::string& bytes) {
    FileState earlier(host_.get(), path + ending, bound::kSmallFileBytes);
    const bool is_saved = put(host_, path + ending, earlier, FileState::plain(), bytes) == Result::kDone;
    is_saved ? findings_.conflicts.add(shown(path) + ending) : findings_.failures.add(shown(path));
  };
  const bool is_contested = is_precious && change.on_host.exists() && change.on_host != known.on_host;
  const std::optional<std::string> hosts =
      is_contested ? content_of(host_, path, change.on_host, bound::kMirroredBytes) : std::nullopt;
  FileState made = change.on_host;
  const Result result = put(host_, path, made, change.like, change.bytes);
  if (result == Result::kDone) {
    known.on_host = made;
    if (hosts && *hosts != change.bytes) save(".from-host", *hosts);
  } else if (change.pass == Pass::kLast) {
    save(".from-sandbox", change.bytes);
    if (is_precious) findings_.failures.add(shown(path));
    return Result::kDone;
  }
  return result;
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
  const Fd file(openat(folder, lock.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!file) return errno == EEXIST ? Result::kLocked : Result::kLater;
  give_away(lock);
  fchmod(file.get(), (like.mode & (&side == &host_ ? 0664 : 0777)) | S_IRUSR);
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
