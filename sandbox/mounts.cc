#include "sandbox/mounts.h"

#include <fcntl.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "common/error.h"
#include "common/limits.h"
#include "io/file.h"
#include "io/folder.h"
#include "sandbox/embedded.h"

namespace ng {
namespace {

bool is_there(const std::string& path, struct stat& status) { return stat(path.c_str(), &status) == 0; }

void make_file(const std::string& path, std::string_view bytes, mode_t mode) {
  const Fd file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  if (!file || !write_all(file.get(), bytes))
    throw Error("cannot write {} in the sandbox: {}", path, std::strerror(errno));
}

// Makes room for new files in a folder that is not ours to change. A read-only folder in memory takes its place, with a
// bind mount of each thing that it holds.
void widen(const std::string& path, const std::vector<std::string>& added) {
  const std::string action = "add files to the sandbox's " + path;
  const Fd old(must(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC), action));
  mount_tmpfs(path, 0755);
  for (const auto& [name, type] : entries_of(old.get(), path, bound::kCopiedEntries)) {
    const std::string place = path + "/" + name;
    if (const std::string target = link_at(old.get(), name); !target.empty()) {
      must(symlink(target.c_str(), place.c_str()), action);
      continue;
    }
    const Fd original(open_tree(old.get(), name.c_str(), OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE));
    struct stat status{};
    if (!original && errno == ENOENT) continue;
    must(original ? fstat(original.get(), &status) : -1, action);
    must(S_ISDIR(status.st_mode) ? mkdir(place.c_str(), 0755) : mknod(place.c_str(), S_IFREG, 0), action);
    attach_mount(original, place);
  }
  for (const std::string& file : added) {
    make_parents(file);
    mknod(file.c_str(), S_IFREG, 0);
  }
  must(mount(nullptr, path.c_str(), nullptr, MS_REMOUNT | MS_RDONLY | MS_NOSUID | MS_NODEV, nullptr), action);
}

Fd mount_copy(const SandboxSpec::Copy& copy) {
  const std::string action = "give the sandbox its own " + copy.path;
  const std::string size = fmt::format("size={},nr_inodes={}", 2 * bound::kCopiedBytes, bound::kCopiedEntries);
  must(mount("namegate", copy.path.c_str(), "tmpfs", MS_NOSUID | MS_NODEV, size.c_str()), action);
  Fd alone = clone_mount(copy.path);
  add_to_tree(alone.get(), copy.content);
  return alone;
}

void expose(const std::string& path, const Fd& original) {
  struct stat wanted{};
  struct stat present{};
  must(fstat(original.get(), &wanted), "look at " + path);
  if (is_there(path, present)) {
    if (present.st_dev == wanted.st_dev && present.st_ino == wanted.st_ino) return;
  } else {
    make_mount_point(path, S_ISDIR(wanted.st_mode));
  }
  attach_mount(original, path);
}

void apply(const View::Change& change, const Fd& original) {
  if (change.kind == View::Change::kExpose) return expose(change.path, original);
  struct stat status{};
  if (!is_there(change.path, status)) {
    if (errno == ENOENT) return;  // hidden already
    throw Error("cannot cover {} in the sandbox: {}", change.path, std::strerror(errno));
  }
  if (change.kind == View::Change::kReadOnly) {
    const Fd copy = clone_mount(change.path);
    make_read_only(copy.get(), change.path);
    attach_mount(copy, change.path);
  } else if (S_ISDIR(status.st_mode)) {
    mount_tmpfs(change.path, status.st_mode);
  } else {
    attach_mount(clone_mount(generated_path(".hidden")), change.path);
  }
}

}  // namespace

std::string generated_path(std::string_view name) { return fmt::format("{}/{}", kGeneratedFolder, name); }

void make_parents(const std::string& path) {
  for (size_t slash = path.find('/', 1); slash != std::string::npos; slash = path.find('/', slash + 1)) {
    mkdir(path.substr(0, slash).c_str(), 0755);
  }
}

void make_mount_point(const std::string& path, bool is_folder) {
  const auto make = [&] { return is_folder ? mkdir(path.c_str(), 0755) : mknod(path.c_str(), S_IFREG, 0); };
  if (make() == 0 || errno != ENOENT) return;
  make_parents(path);
  make();
}

void mount_tmpfs(const std::string& path, mode_t mode, size_t files) {
  const std::string options =
      fmt::format("mode={:o}", mode & 07777) + (files ? fmt::format(",nr_inodes={}", files) : "");
  must(mount("namegate", path.c_str(), "tmpfs", MS_NOSUID | MS_NODEV, options.c_str()), "hide " + path);
}

void make_read_only(int mounted, const std::string& path) {
  mount_attr read_only{.attr_set = MOUNT_ATTR_RDONLY, .propagation = MS_PRIVATE};
  must(mount_setattr(mounted, "", AT_EMPTY_PATH | AT_RECURSIVE, &read_only, sizeof read_only),
       "make " + path + " read-only");
}

// Symbolic links are harmless, and some systems keep their programs behind one in /run.
void replace_run(const std::string& root) {
  const Fd old(open("/run", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  mount_tmpfs(root + "/run", 0755);
  must(mkdir((root + generated_path("")).c_str(), 0755), "make a folder in the sandbox's /run");
  mount_tmpfs(root + generated_path(""), 0755);
  for (const auto& [name, type] : entries_of(old.get(), "/run")) {
    if (type == DT_LNK) std::ignore = symlink(link_at(old.get(), name).c_str(), (root + "/run/" + name).c_str());
  }
}

void mount_proc(const std::string& root) {
  const std::string path = root + "/proc";
  if (mount("proc", path.c_str(), "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, nullptr) == 0) return;
  if (errno != EPERM) throw Error("cannot mount the sandbox's /proc: {}", std::strerror(errno));
  // The old one is safe: across user namespaces it gives no one's memory, environment or files away.
  write_all(STDERR_FILENO,
            "namegate: part of /proc is masked here, so the command's /proc shows this container's process ids; "
            "to give it its own, start the container with `--security-opt systempaths=unconfined`\n");
  if (!root.empty()) attach_mount(clone_mount("/proc"), path);
}

Fd clone_mount(const std::string& path) {
  return Fd(must(open_tree(AT_FDCWD, path.c_str(), OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE),
                 "bind " + path + " in the sandbox"));
}

void attach_mount(const Fd& copy, const std::string& path) {
  must(move_mount(copy.get(), "", AT_FDCWD, path.c_str(), MOVE_MOUNT_F_EMPTY_PATH),
       "cover " + path + " in the sandbox");
}

void mount_terminals(const std::string& root) {
  must(mount("devpts", (root + "/dev/pts").c_str(), "devpts", MS_NOSUID | MS_NOEXEC, "ptmxmode=0666,mode=620"),
       "give the sandbox terminals of its own");
}

namespace {

// The command's own is then at /dev/console, where ttyname() finds it.
void replace_terminals() {
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    const char* terminal = ttyname(fd);
    if (!terminal || access("/dev/console", F_OK) != 0) continue;
    attach_mount(clone_mount(terminal), "/dev/console");
    break;
  }
  mount_terminals("");
}

}  // namespace

MountedView mount_view(const View& view) {
  umask(0);
  MountedView mounted;
  std::vector<Fd> originals;
  originals.reserve(view.changes.size());
  for (const auto& [path, kind] : view.changes) {
    originals.push_back(kind == View::Change::kExpose ? clone_mount(path) : Fd());
  }

  if (!view.is_isolated()) replace_run("");
  for (const std::string& folder : view.folders) {
    make_parents(folder);
    mkdir(folder.c_str(), folder == "/run/lock" ? 01777 : 0700);
  }
  make_file(generated_path(".hidden"), "", 0444);  // git, for one, gives up at a file that it may not read
  for (const char* name : {".empty", ".locks"}) mkdir(generated_path(name).c_str(), 0555);
  make_file(generated_path(".init"), embedded::kInit, 0500);
  mounted.init =
      Fd(must(open(generated_path(".init").c_str(), O_PATH | O_CLOEXEC), "open the sandbox's first program"));
  for (const auto& [path, added] : view.widened) widen(path, added);
  for (const SandboxSpec::Copy& copy : view.copies) mounted.copies.push_back(mount_copy(copy));
  size_t replacements = 0;
  for (const SandboxSpec::File& file : view.files) {
    const std::string& path = file.path;
    const bool is_new = is_within(path, kGeneratedFolder);
    const std::string start = (file.mode & S_IWUSR) != 0 ? "/run/.namegate" : generated_path(".file");
    const std::string place = is_new ? path : start + std::to_string(++replacements);
    if (is_new) make_parents(place);
    make_file(place, file.bytes, file.mode);
    if (!is_new) attach_mount(clone_mount(place), path);
  }
  for (size_t at = 0; at < originals.size(); ++at) apply(view.changes[at], originals[at]);
  for (const SandboxSpec::File& file : view.in_hidden) {
    make_parents(file.path);
    const Fd made(open(file.path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    write_all(made.get(), file.bytes);  // none is made if the file itself is hidden
  }
  for (const auto& [path, target] : view.links) {
    make_parents(path);
    std::ignore = symlink(target.c_str(), path.c_str());  // it is still there unless it was hidden
  }
  // The file system and not just this mount of it, so every bind mount of its files too.
  must(mount(nullptr, generated_path("").c_str(), nullptr, MS_REMOUNT | MS_RDONLY | MS_NOSUID | MS_NODEV, nullptr),
       "make the generated files read-only");
  if (view.is_isolated()) {
    for (const char* own : {"/", "/dev"}) {
      must(mount(nullptr, own, nullptr, MS_REMOUNT | MS_RDONLY | MS_NOSUID | MS_NODEV, nullptr),
           "make the root read-only");
    }
  } else {
    mount_proc("");
    if (view.own_terminals) replace_terminals();
  }
  return mounted;
}

void reenter_working_directory(const View& view, const std::string& directory) {
  // Otherwise it is left alone, as it may be one that the user could not enter again.
  bool replaced =
      view.is_isolated() || directory == "/" || is_within(directory, "/run") || is_within(directory, "/proc");
  for (const View::Change& change : view.changes) replaced |= is_within(directory, change.path);
  for (const SandboxSpec::Copy& copy : view.copies) replaced |= is_within(directory, copy.path);
  for (const auto& [path, added] : view.widened) replaced |= is_within(directory, path);
  if (!replaced) return;
  if (chdir(directory.c_str()) != 0) {
    throw Error("the working directory {0} is hidden from the command; start elsewhere, or add --expose {0}",
                directory);
  }
}

}  // namespace ng
