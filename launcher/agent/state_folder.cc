#include "launcher/agent/state_folder.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <climits>
#include <filesystem>

#include "common/error.h"
#include "common/socket.h"
#include "common/text.h"
#include "formats/json_patch.h"
#include "io/file.h"
#include "io/folder.h"
#include "io/path.h"
#include "launcher/sha256.h"

namespace ng {
namespace {

// The last part of a path, for people, and enough of its hash that no other path can be made to have the same.
std::string folder_name_for(const std::string& path) {
  constexpr size_t kShown = 16;
  constexpr size_t kDigits = 20;
  std::string name = path.substr(path.rfind('/') + 1, kShown);
  std::ranges::replace_if(name, [](char c) { return !absl::ascii_isalnum(c) && c != '-'; }, '_');
  return name + "-" + sha256_hex(path).substr(0, kDigits);
}

std::string state_home() {
  if (std::string named = own_variable("XDG_STATE_HOME"); named.starts_with('/')) return named;
  if (const std::string home = own_variable("HOME"); home.starts_with('/')) return home + "/.local/state";
  throw Error("there is no place for the agent's settings and history; set HOME or XDG_STATE_HOME to an absolute path");
}

// Empty, with errno set, if it fails.
Fd private_folder(int parent, const std::string& name) {
  if (mkdirat(parent, name.c_str(), 0700) != 0 && errno != EEXIST) return {};
  return Fd(open_without_links(parent, name, O_PATH | O_DIRECTORY));
}

}  // namespace

StateFolder::StateFolder(const std::string& profile, const std::string& project) {
  const std::string home = state_home();
  // The sandbox could then move the folders, and leave its own in their place.
  for (const std::string& step : steps_to(home)) {
    if (!is_within(parent_of(step), project) || link_at(AT_FDCWD, step).empty()) continue;
    throw Error(
        "the way to {} leads through {}, a link that a sandbox may have made; set XDG_STATE_HOME to another folder",
        printable(home, PATH_MAX), printable(step, PATH_MAX));
  }
  std::error_code error;
  std::filesystem::create_directories(home, error);
  path_ = error ? home : real_path(home);
  folder_ = Fd(open(path_.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (error) errno = error.value();
  const auto enter = [&](const std::string& name) {
    if (folder_) folder_ = private_folder(folder_.get(), name);
    path_ += "/" + name;
    if (folder_) return;
    const std::string cause = errno == ELOOP ? "it is a symbolic link" : std::strerror(errno);
    throw Error("cannot keep the agent's state in {}: {}; set XDG_STATE_HOME to a folder of yours",
                printable(path_, PATH_MAX), cause);
  };
  enter("namegate");
  enter("agents");
  root_ = path_;
  if (is_within(project, root_))
    throw Error("{} holds agents' state; start in a project's own folder", printable(root_, PATH_MAX));
  enter(profile.starts_with('/') ? folder_name_for(profile) : profile);
  enter(folder_name_for(project));
}

std::string StateFolder::placeholders() const { return parent_of(path_) + "/placeholders"; }

void StateFolder::seed(const std::string& file, const std::vector<std::string>& patches) const {
  const auto fail = [&] {
    const std::string cause = std::strerror(errno);
    throw Error("cannot write {}/{}: {}; remove it, or that whole state folder", printable(path_, PATH_MAX),
                printable(file), cause);
  };
  Fd below;
  int folder = folder_.get();
  std::vector<std::string_view> parts = split(file, '/');
  const std::string name(parts.back());
  parts.pop_back();
  for (const std::string_view part : parts) {
    unlinkat(folder, std::string(part).c_str(), 0);  // unless it is a folder
    below = private_folder(folder, std::string(part));
    if (!below) fail();
    folder = below.get();
  }

  // What is right already is left alone, as another run's agent may be writing to it.
  const std::optional<std::string> text =
      json_patched(read_at(folder, name, bound::kSeededBytes).value_or(""), patches);
  if (!text) return;
  const std::string draft = ".namegate-" + absl::BytesToHexString(random_bytes(8));
  const Fd written(openat(folder, draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (written && write_all(written.get(), *text) && renameat(folder, draft.c_str(), folder, name.c_str()) == 0) return;
  const int cause = errno;
  unlinkat(folder, draft.c_str(), 0);
  errno = cause;
  fail();
}

}  // namespace ng
