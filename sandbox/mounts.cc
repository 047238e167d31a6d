#include "sandbox/mounts.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include <climits>

#include "common/error.h"
#include "io/file.h"
#include "sandbox/embedded.h"

namespace ng {
namespace {

std::string generated(std::string_view name) { return fmt::format("{}/{}", kGeneratedFolder, name); }

bool is_there(const std::string& path, struct stat& status) { return stat(path.c_str(), &status) == 0; }

Fd copy_of_mount(const std::string& path) {
  return Fd(must(open_tree(AT_FDCWD, path.c_str(), OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE),
                 "bind " + path + " in the sandbox"));
}

// Onto a symbolic link itself, not what it names: that may be hidden, as /etc/resolv.conf's often is.
void attach(const Fd& copy, const std::string& path) {
  must(move_mount(copy.get(), "", AT_FDCWD, path.c_str(), MOVE_MOUNT_F_EMPTY_PATH),
       "cover " + path + " in the sandbox");
}

void mount_empty(const std::string& path, mode_t mode) {
  must(mount("namegate", path.c_str(), "tmpfs", MS_NOSUID | MS_NODEV, fmt::format("mode={:o}", mode & 07777).c_str()),
       "hide " + path);
}

void make_parents(const std::string& path) {
  for (size_t slash = path.find('/', 1); slash != std::string::npos; slash = path.find('/', slash + 1)) {
    mkdir(path.substr(0, slash).c_str(), 0755);
  }
}

void make_file(const std::string& path, std::string_view bytes, mode_t mode) {
  const Fd file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  if (!file || !write_all(file.get(), bytes))
    throw Error("cannot write {} in the sandbox: {}", path, std::strerror(errno));
}

// Symbolic links are no doors, and some systems keep their programs behind one in /run.
void replace_run(const View& view) {
  struct Closer {
    void operator()(DIR* folder) const { closedir(folder); }
  };
  const std::unique_ptr<DIR, Closer> old(opendir("/run"));
  mount_empty("/run", 0755);
  must(mkdir(generated("").c_str(), 0755), "make a folder in the sandbox's /run");
  mount_empty(generated(""), 0755);
  while (const dirent* entry = old ? readdir(old.get()) : nullptr) {
    std::array<char, PATH_MAX> target{};
    if (entry->d_type == DT_LNK && readlinkat(dirfd(old.get()), entry->d_name, target.data(), target.size() - 1) > 0) {
      std::ignore = symlink(target.data(), fmt::format("/run/{}", entry->d_name).c_str());
    }
  }
  for (const std::string& folder : view.folders) {
    make_parents(folder);
    mkdir(folder.c_str(), folder == "/run/lock" ? 01777 : 0700);
  }
}

void expose(const std::string& path, const Fd& original) {
  struct stat wanted{};
  struct stat present{};
  must(fstat(original.get(), &wanted), "look at " + path);
  if (is_there(path, present)) {
    if (present.st_dev == wanted.st_dev && present.st_ino == wanted.st_ino) return;
  } else {
    make_parents(path);
    must(S_ISDIR(wanted.st_mode) ? mkdir(path.c_str(), 0755) : mknod(path.c_str(), S_IFREG, 0), "expose " + path);
  }
  attach(original, path);
}

void apply(const View::Change& change, const Fd& original) {
  if (change.kind == View::Change::kExpose) return expose(change.path, original);
  struct stat status{};
  if (!is_there(change.path, status)) {
    if (errno == ENOENT) return;  // hidden already
    throw Error("cannot cover {} in the sandbox: {}", change.path, std::strerror(errno));
  }
  if (change.kind == View::Change::kReadOnly) {
    const Fd copy = copy_of_mount(change.path);
    mount_attr read_only{.attr_set = MOUNT_ATTR_RDONLY};
    must(mount_setattr(copy.get(), "", AT_EMPTY_PATH | AT_RECURSIVE, &read_only, sizeof read_only),
         "make " + change.path + " read-only");
    attach(copy, change.path);
  } else if (S_ISDIR(status.st_mode)) {
    mount_empty(change.path, status.st_mode);
  } else {
    attach(copy_of_mount(generated(".hidden")), change.path);
  }
}

void mount_proc() {
  if (mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, nullptr) == 0) return;
  if (errno != EPERM) throw Error("cannot mount the sandbox's /proc: {}", std::strerror(errno));
  // The old one is safe: across user namespaces it gives no one's memory, environment or files away.
  write_all(STDERR_FILENO,
            "namegate: part of /proc is masked here, so the command's /proc shows this container's process ids; "
            "to give it its own, start the container with `--security-opt systempaths=unconfined`\n");
}

}  // namespace

Fd mount_view(const View& view) {
  umask(0);
  std::vector<Fd> originals;
  originals.reserve(view.changes.size());
  for (const auto& [path, kind] : view.changes) {
    originals.push_back(kind == View::Change::kExpose ? copy_of_mount(path) : Fd());
  }

  replace_run(view);
  make_file(generated(".hidden"), "", 0);
  make_file(generated(".init"), embedded::kInit, 0500);
  Fd init(must(open(generated(".init").c_str(), O_PATH | O_CLOEXEC), "open the sandbox's first program"));
  size_t covers = 0;
  for (const auto& [path, bytes] : view.files) {
    const bool is_new = is_within(path, kGeneratedFolder);
    const std::string place = is_new ? path : generated(fmt::format(".cover{}", ++covers));
    if (is_new) make_parents(place);
    make_file(place, bytes, 0444);
    if (!is_new) attach(copy_of_mount(place), path);
  }
  for (size_t at = 0; at < originals.size(); ++at) apply(view.changes[at], originals[at]);
  for (const auto& [path, target] : view.links) {
    make_parents(path);
    std::ignore = symlink(target.c_str(), path.c_str());  // it is still there unless it was hidden
  }
  // The file system and not just this mount of it, so every cover too.
  must(mount(nullptr, generated("").c_str(), nullptr, MS_REMOUNT | MS_RDONLY | MS_NOSUID | MS_NODEV, nullptr),
       "make the generated files read-only");
  mount_proc();
  return init;
}

void reenter_working_directory(const View& view, const std::string& directory) {
  const auto covers = [&](const View::Change& change) { return is_within(directory, change.path); };
  // Otherwise it is left alone, as it may be one that the user could not enter again.
  if (!is_within(directory, "/run") && !is_within(directory, "/proc") && std::ranges::none_of(view.changes, covers)) {
    return;
  }
  if (chdir(directory.c_str()) != 0) {
    throw Error("the working directory {0} is hidden from the command; start elsewhere, or add --expose {0}",
                directory);
  }
}

}  // namespace ng
