#include "sandbox/view.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include <climits>

#include "common/error.h"
#include "common/text.h"
#include "io/file.h"
#include "sandbox/name_files.h"
#include "sandbox/owned_files.h"
#include "sandbox/side_doors.h"

namespace ng {
namespace {

bool is_ours(const std::string& path) {
  struct stat status{};
  return geteuid() == 0 || stat(path.c_str(), &status) != 0 || status.st_uid == geteuid();
}

// Whether there is nothing at the path, or nothing that the command could get at.
bool is_absent(const std::string& path, std::string_view verb) {
  if (type_of(path) != 0) return false;
  const int error = errno;
  if (path.starts_with('~')) throw Error("cannot {} {}: no shell has expanded the ~; write $HOME", verb, path);
  if (error == ENOENT || error == ENOTDIR) return true;
  const std::string closed = real_path(nearest_existing(path));
  const bool is_closed = error == EACCES && !closed.empty() && access(closed.c_str(), X_OK) != 0;
  if (is_closed && !is_ours(closed) && !is_within(real_path("."), closed)) return true;
  throw Error("cannot {} {}: {}; name a path that can be reached", verb, path, std::strerror(error));
}

// Empty for what has no name, such as the pipe behind /dev/stdin.
std::string named_path(const std::string& path) {
  std::string real = real_path(path);
  return real.empty() && errno == EACCES ? path : real;  // a folder above the working directory is closed to us
}

std::vector<SandboxSpec::File> name_service_files(const SandboxSpec& spec) {
  utsname machine{};
  uname(&machine);
  const std::string_view host = machine.nodename;
  const bool dotted = host.find('.') != std::string::npos;
  std::vector<SandboxSpec::File> files;
  const auto exists = [](const char* path) { return faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW) == 0; };
  if (!exists("/etc/resolv.conf")) {
    throw Error("there is no /etc/resolv.conf to cover with the sandbox's; run `sudo touch /etc/resolv.conf`");
  }
  files.push_back({"/etc/resolv.conf", sandbox_resolv_conf()});
  if (exists("/etc/hosts")) {
    files.push_back({"/etc/hosts", fmt::format("127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n"
                                               "127.0.1.1 {} {}\n",
                                               host, dotted ? host.substr(0, host.find('.')) : "")});
    if (!spec.own_name) files.back().bytes.resize(files.back().bytes.find("127.0.1.1"));
    if (!spec.host_ports.empty()) files.back().bytes += loopback_hosts(read_name_file(kHostsFile));
  }
  if (access("/etc/nsswitch.conf", R_OK) == 0) {
    files.push_back({"/etc/nsswitch.conf", with_plain_host_lookups(read_file("/etc/nsswitch.conf", 1 << 20))});
  }
  return files;
}

void add_locks(const std::string& path, View& view) {
  for (std::string& step : steps_to(path)) {
    if (step == "/run" || is_within(step, kGeneratedFolder) || is_within(step, "/proc")) continue;  // the sandbox's own
    view.locked.insert(std::move(step));
  }
}

bool lies_under(View::Change::Kind kind, const std::string& path, const View& view) {
  return std::ranges::any_of(
      view.changes, [&](const View::Change& change) { return change.kind == kind && is_within(path, change.path); });
}

// A read-only path that does not exist is protected only if it cannot come to.
void check_cannot_be_made(const std::string& path, const View& view) {
  if (path.empty()) return;
  const std::string folder = real_path(nearest_existing(steps_to(path).back()));
  if (!view.root.is_writable(folder)) return;
  const bool is_exposed = lies_under(View::Change::kExpose, folder, view);
  if (lies_under(View::Change::kReadOnly, folder, view) && !is_exposed) return;
  if (access(folder.c_str(), W_OK) != 0 && (errno == EROFS || !is_ours(folder))) return;
  throw Error("cannot protect {}: No such file or directory, and the command could make one; make it first", path);
}

void add_files(const SandboxSpec& spec, View& view) {
  const auto add = [&](const SandboxSpec::File& file) {
    if (is_within(file.path, kGeneratedFolder)) return view.files.push_back(file);
    const bool is_shown = view.is_isolated() ? view.root.shows(file.path) : !is_within(file.path, "/run");
    if (!is_shown || lies_under(View::Change::kHide, file.path, view)) {  // it would give that away
      const bool is_exposed = lies_under(View::Change::kExpose, file.path, view);
      if (!file.if_hidden.empty() && !is_exposed) view.in_hidden.push_back({file.path, file.if_hidden});
      return;
    }
    if (const std::string folder = nearest_existing(file.path); folder != file.path) {
      if (folder == "/" || access(folder.c_str(), R_OK | X_OK) != 0 || type_of(folder) != S_IFDIR) return;
      view.widened[folder].push_back(file.path);
    }
    view.files.push_back(file);
  };
  for (const SandboxSpec::File& file : spec.files) {
    add(file);
    if (file.if_hidden.empty()) add_locks(file.path, view);
  }
  std::ranges::for_each(owner_checked_files(), add);
  view.copies = spec.copies;
  for (const SandboxSpec::Copy& copy : spec.copies) add_locks(copy.path, view);

  // These are not hidden, and showing the host's again would undo the sandbox's own.
  for (const View::Change& change : std::exchange(view.changes, {})) {
    const auto holds_it = [&](const SandboxSpec::Copy& copy) { return is_within(change.path, copy.path); };
    const bool is_own = view.widened.contains(change.path) || std::ranges::any_of(view.copies, holds_it);
    if (change.kind != View::Change::kExpose || !is_own || lies_under(View::Change::kHide, change.path, view)) {
      view.changes.push_back(change);
    }
  }
}

}  // namespace

std::string nearest_existing(std::string path) {
  while (faccessat(AT_FDCWD, path.c_str(), F_OK, AT_SYMLINK_NOFOLLOW) != 0) {
    const size_t slash = path.rfind('/');
    if (slash == 0 || slash == std::string::npos) return slash == 0 ? "/" : ".";
    path.erase(slash);
  }
  return path;
}

bool View::reaches_socket(const std::string& path) const {
  const Place* place = root.place_of(path);
  bool is_shown =
      is_isolated() ? place && (place->kind == Place::kWritable || place->path == path) : !is_within(path, "/run");
  for (const Change& change : changes) {
    if (change.kind != Change::kReadOnly && is_within(path, change.path)) is_shown = change.kind == Change::kExpose;
  }
  return is_shown;
}

std::string with_plain_host_lookups(std::string_view nsswitch) {
  std::string out;
  for (const std::string_view line : split(trim(nsswitch), '\n')) {
    if (lower(trim(line.substr(0, line.find(':')))) != "hosts") out += fmt::format("{}\n", line);
  }
  return out + "hosts: files dns\n";
}

View plan_view(const SandboxSpec& spec, Root root) {
  using Change = View::Change;
  View view{.root = std::move(root),
            .files = name_service_files(spec),
            .folders = {"/run/lock"},
            .own_terminals = spec.own_terminals};
  const auto add = [&](const std::string& path, Change::Kind kind) {
    if (!path.empty()) view.changes.push_back({path, kind});
  };

  std::vector<std::string> sockets = side_doors(spec, view.root);
  for (const std::string& path : spec.expose) {
    const std::string real = is_absent(path, "expose") ? "" : named_path(path);
    if (real.empty()) continue;
    std::erase_if(sockets, [&](const std::string& socket) {
      return view.is_isolated() ? real_path(socket) == real : is_within(real_path(socket), real);
    });
    if (view.is_isolated()) continue;
    if (is_within("/run", real)) {  // /run itself stays ours, to hold the generated files
      for (const std::string& entry : matches("/run", "/*")) {
        // nscd would answer host lookups from outside.
        if (entry != kGeneratedFolder && entry != "/run/nscd" && real_path(entry) == entry) add(entry, Change::kExpose);
      }
    } else if (real == kGeneratedFolder) {
      throw Error("cannot expose {}, which the sandbox has one of its own; name a path inside it", real);
    } else {
      add(real, Change::kExpose);
      // Not a second mount, in which what is hidden below the first would show.
      if (real_parent_path(path) != real) view.links.emplace_back(real_parent_path(path), real);
    }
  }
  for (const std::string& socket : sockets) add(real_path(socket), Change::kHide);
  std::vector<std::string> hidden = spec.hide;
  std::erase_if(hidden, [](const std::string& path) { return is_absent(path, "hide"); });
  for (const std::string& path : hidden) {
    const std::string real = named_path(path);
    if (real == "/") throw Error("cannot hide /, which holds the command; name what lies below it");
    if (real != "/run" && real != kGeneratedFolder) add(real, Change::kHide);
  }
  std::vector<std::string> absent;
  for (const std::string& path : spec.read_only) {
    if (is_absent(path, "protect")) {
      absent.push_back(path);
      continue;
    }
    const std::string real = named_path(path);
    if (real == "/") throw Error("cannot make / read-only; name the folders below it");
    // An isolated sandbox has its read-only folders among its places.
    if (type_of(real) == S_IFREG || (type_of(real) == S_IFDIR && !view.is_isolated())) add(real, Change::kReadOnly);
  }
  for (const Place& place : view.root.places) {  // the more specific path wins here too, if the user named it
    const auto names_it = [&](const std::string& path) { return real_path(path) == place.path; };
    if (lies_under(Change::kHide, place.path, view) && std::ranges::any_of(spec.expose, names_it))
      add(place.path, Change::kExpose);
    if (place.kind == Place::kMirror) add_locks(place.path, view);
  }
  for (const std::string& path : spec.expose) {  // also one that is no place of its own, as it lies in one of its kind
    const std::string real = real_path(path);
    const auto hides_it = [&](const Change& change) { return change.kind == Change::kHide && change.path == real; };
    if (view.is_isolated() && !real.empty() && view.root.shows(real) && lies_under(Change::kHide, real, view) &&
        std::ranges::none_of(view.changes, hides_it))
      add(real, Change::kExpose);
  }
  std::ranges::sort(view.changes);
  view.changes.erase(std::ranges::unique(view.changes).begin(), view.changes.end());
  for (const std::string& path : absent) check_cannot_be_made(path, view);

  for (const auto* paths : {&std::as_const(sockets), &std::as_const(hidden), &spec.read_only}) {
    for (const std::string& path : *paths) add_locks(path, view);
  }
  add_files(spec, view);

  const std::string runtime = real_path(spec.variable("XDG_RUNTIME_DIR"));
  if (runtime.starts_with("/run/") && !is_within(runtime, kGeneratedFolder)) view.folders.push_back(runtime);
  return view;
}

}  // namespace ng
