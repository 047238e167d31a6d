#include "sandbox/view.h"

#include <fcntl.h>
#include <glob.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include <climits>

#include "common/error.h"
#include "common/text.h"
#include "io/file.h"
#include "sandbox/name_files.h"

namespace ng {
namespace {

// Each names a socket of a program that would act for the sandbox outside it.
constexpr std::array kSocketVariables{"SSH_AUTH_SOCK",
                                      "GPG_AGENT_INFO",
                                      "TMUX",
                                      "DBUS_SESSION_BUS_ADDRESS",
                                      "DBUS_SYSTEM_BUS_ADDRESS",
                                      "WAYLAND_DISPLAY",
                                      "DOCKER_HOST",
                                      "CONTAINER_HOST",
                                      "BUILDKIT_HOST",
                                      "VSCODE_IPC_HOOK_CLI",
                                      "VSCODE_GIT_IPC_HANDLE",
                                      "NVIM",
                                      "KITTY_LISTEN_ON"};

// Where such sockets usually are, outside /run: a variable, what stands in if it is unset, and a pattern below that.
// A pattern that ends in a slash hides a folder; the others hide only sockets.
struct SocketLocation {
  const char* variable;
  const char* fallback;
  const char* pattern;
};
constexpr std::array kSocketLocations{
    SocketLocation{"", "/var", "/run/"},
    SocketLocation{"", "/tmp", "/.X11-unix/"},
    SocketLocation{"", "/tmp", "/.ICE-unix/"},
    SocketLocation{"", "/tmp", "/tmux-[0-9]*/"},
    SocketLocation{"", "/tmp", "/ssh-*/agent.*"},
    SocketLocation{"", "/dev", "/log"},
    SocketLocation{"", "/var", "/lib/incus/unix.socket"},
    SocketLocation{"", "/var", "/lib/lxd/unix.socket"},
    SocketLocation{"", "/var", "/snap/lxd/common/lxd/unix.socket"},
    SocketLocation{"", "/nix", "/var/nix/daemon-socket/socket"},
    SocketLocation{"TMUX_TMPDIR", nullptr, "/tmux-[0-9]*/"},
    SocketLocation{"TMPDIR", nullptr, "/ssh-*/agent.*"},
    SocketLocation{"SCREENDIR", nullptr, "/*"},
    SocketLocation{"GNUPGHOME", nullptr, "/S.*"},
    SocketLocation{"XDG_RUNTIME_DIR", nullptr, "/*"},
    SocketLocation{"XDG_RUNTIME_DIR", nullptr, "/*/*"},
    SocketLocation{"HOME", nullptr, "/.gnupg/S.*"},
    SocketLocation{"HOME", nullptr, "/.ssh/*"},  // ControlPath
    SocketLocation{"HOME", nullptr, "/.ssh/*/*"},
    SocketLocation{"HOME", nullptr, "/.docker/*/*.sock"},
    SocketLocation{"HOME", nullptr, "/.1password/agent.sock"},
};

std::string variable(const SandboxSpec& spec, const std::string& name) {
  const std::string start = name + "=";
  for (const std::string& entry : spec.environment) {
    if (entry.starts_with(start)) return entry.substr(start.size());
  }
  return "";
}

// Resolves all but the last part.
std::string real_parent_path(const std::string& path) {
  const size_t slash = path.rfind('/');
  const std::string name = path.substr(slash + 1);
  if (name.empty() || name == "." || name == "..") return real_path(path);
  const std::string folder = real_path(slash == std::string::npos ? "." : path.substr(0, slash + 1));
  return (folder == "/" ? "" : folder) + "/" + name;
}

mode_t type_of(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 ? status.st_mode & S_IFMT : 0;
}

// Empty for what has no name, such as the pipe behind /dev/stdin.
std::string named_path(const std::string& path, std::string_view verb) {
  if (type_of(path) == 0) throw Error("cannot {} {}: {}; name a path that exists", verb, path, std::strerror(errno));
  std::string real = real_path(path);
  return real.empty() && errno == EACCES ? path : real;  // a folder above the working directory is closed to us
}

std::vector<std::string> matches(const std::string& folder, const std::string& pattern) {
  std::string escaped;
  for (const char c : folder)
    escaped += std::string_view("*?[\\").find(c) == std::string::npos ? std::string{c} : std::string{'\\', c};
  glob_t found{};
  const Owned<glob_t, globfree> owner(&found);
  if (glob((escaped + pattern).c_str(), GLOB_NOSORT, nullptr, &found) != 0) return {};
  return {found.gl_pathv, found.gl_pathv + found.gl_pathc};
}

std::vector<std::string> host_sockets(const SandboxSpec& spec) {
  std::vector<std::string> sockets;
  const auto add = [&](const std::string& path, mode_t type) {
    if (type_of(path) == type) sockets.push_back(path);
  };
  for (const char* name : kSocketVariables) {
    // As in "unix:path=/a,guid=1", "unix:///a", "/a,123,0" and "/a:123:1", or just a path.
    const std::string value = variable(spec, name);
    const size_t start = value.find('/');
    add(value, S_IFSOCK);
    if (start != std::string::npos) add(value.substr(start, value.find_first_of(",:;", start) - start), S_IFSOCK);
  }
  for (const auto& [name, fallback, pattern] : kSocketLocations) {
    const std::string folder = fallback ? fallback : variable(spec, name);
    if (folder.empty() || is_within(folder, "/run")) continue;
    for (const std::string& path : matches(folder, pattern)) {
      if (!path.ends_with('/')) {
        add(path, S_IFSOCK);
      } else if (real_parent_path(path.substr(0, path.size() - 1)) ==
                 real_path(path)) {  // anyone can leave a link in /tmp
        add(path, S_IFDIR);
      }
    }
  }
  std::erase_if(sockets, [](const std::string& path) {
    const std::string real = real_path(path);
    return real.empty() || is_within(real, "/run");
  });
  return sockets;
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
  files.push_back({"/etc/resolv.conf", fmt::format("nameserver {}\noptions edns0\n{}",
                                                   veth::gate_address(Family::kV4).text(), host_search_list().text())});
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

}  // namespace

std::string with_plain_host_lookups(std::string_view nsswitch) {
  std::string out;
  for (const std::string_view line : split(trim(nsswitch), '\n')) {
    if (lower(trim(line.substr(0, line.find(':')))) != "hosts") out += fmt::format("{}\n", line);
  }
  return out + "hosts: files dns\n";
}

View plan_view(const SandboxSpec& spec) {
  using Change = View::Change;
  View view{.files = name_service_files(spec), .folders = {"/run/lock"}};
  view.files.insert(view.files.end(), spec.files.begin(), spec.files.end());
  const auto add = [&](const std::string& path, Change::Kind kind) {
    if (!path.empty()) view.changes.push_back({path, kind});
  };

  std::vector<std::string> sockets = host_sockets(spec);
  for (const std::string& path : spec.expose) {
    const std::string real = named_path(path, "expose");
    if (real.empty()) continue;
    std::erase_if(sockets, [&](const std::string& socket) { return is_within(real_path(socket), real); });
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
  for (const std::string& path : spec.hide) {
    const std::string real = named_path(path, "hide");
    if (real == "/") throw Error("cannot hide /, which holds the command; name what lies below it");
    if (real != "/run" && real != kGeneratedFolder) add(real, Change::kHide);
  }
  for (const std::string& path : spec.read_only) {
    const std::string real = named_path(path, "protect");
    if (real == "/") throw Error("cannot make / read-only; name the folders below it");
    if (type_of(real) == S_IFREG || type_of(real) == S_IFDIR) add(real, Change::kReadOnly);
  }
  std::ranges::sort(view.changes);
  view.changes.erase(std::ranges::unique(view.changes).begin(), view.changes.end());

  for (const auto* paths : {&std::as_const(sockets), &spec.hide, &spec.read_only}) {
    for (const std::string& path : *paths) add_locks(path, view);
  }
  for (const SandboxSpec::File& file : spec.files) add_locks(file.path, view);

  const std::string runtime = real_path(variable(spec, "XDG_RUNTIME_DIR"));
  if (runtime.starts_with("/run/") && !is_within(runtime, kGeneratedFolder)) view.folders.push_back(runtime);
  return view;
}

}  // namespace ng
