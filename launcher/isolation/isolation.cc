#include "launcher/isolation/isolation.h"

#include <fcntl.h>
#include <pwd.h>
#include <sys/stat.h>

#include <future>

#include "common/error.h"
#include "common/text.h"
#include "io/file.h"
#include "io/path.h"
#include "launcher/isolation/environment.h"
#include "launcher/isolation/git_setup.h"
#include "launcher/isolation/toolchains.h"
#include "launcher/provision.h"
#include "sandbox/root.h"

namespace ng {
namespace {

// The rest of /var is data, and much of it private.
const std::vector<std::string>& system_folders() {
  static const std::vector<std::string> folders{"/usr",
                                                "/bin",
                                                "/sbin",
                                                "/lib",
                                                "/lib32",
                                                "/lib64",
                                                "/libx32",
                                                "/etc",
                                                "/opt",
                                                "/nix/store",
                                                "/gnu/store",
                                                "/var/lib/dpkg",
                                                "/var/lib/rpm",
                                                "/var/lib/pacman",
                                                "/var/lib/alternatives",
                                                "/var/lib/ca-certificates",
                                                "/var/lib/gems",
                                                "/var/lib/ghc",
                                                "/var/lib/texmf",
                                                "/var/cache/fontconfig"};
  return folders;
}

constexpr std::array kTemporaryFolders{"/tmp", "/var/tmp", "/dev/shm"};

std::vector<std::string> real_paths(const std::vector<std::string>& paths) {
  std::vector<std::string> real;
  for (const std::string& path : paths) real.push_back(real_path(path));
  std::erase(real, "");
  return real;
}

// A link may be from an earlier sandbox, which had other folders to write to. So it must lead to a folder of the same
// name, to an installation, or to a file that is a program or no secret.
bool is_what_its_name_says(const std::string& path, const std::string& real) {
  const auto name_of = [](const std::string& text) {
    const size_t end = text.find_last_not_of('/') + 1;
    const size_t start = text.find_first_not_of('.', text.rfind('/', end - 1) + 1);
    return start < end ? text.substr(start, end - start) : "";
  };
  struct stat status{};
  if (stat(real.c_str(), &status) == 0 && S_ISREG(status.st_mode)) return (status.st_mode & (S_IXUSR | S_IROTH)) != 0;
  return name_of(path) == name_of(real) || is_installation(real);
}

void check_directory(const std::string& directory, const std::vector<std::string>& homes) {
  const auto refuse = [&](std::string_view why) {
    throw Error("--isolate makes the working directory writable, and {} {}; start in a project's own folder", directory,
                why);
  };
  if (directory == "/") refuse("is the whole system");
  for (const std::string& home : homes) {
    if (is_within(home, directory))
      refuse(fmt::format("{} the home folder, with its keys and start-up files", home == directory ? "is" : "holds"));
  }
  if (is_one_of("/tmp /run /var /dev /proc /proc/* /sys /sys/*", directory))
    refuse("is where the host's programs keep their sockets or settings");
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (struct stat status{}; fstat(fd, &status) == 0 && S_ISDIR(status.st_mode)) {
      throw Error("descriptor {} is a folder, which would lead to all of the host's files; redirect it from /dev/null",
                  fd);
    }
  }
}

}  // namespace

Isolation::Isolation(const std::vector<std::string>& write, const std::vector<std::string>& env, std::string state)
    : directory_(real_path(".")), state_(std::move(state)), writable_{directory_} {
  if (directory_.empty())
    throw Error("--isolate cannot reach the working directory by its path: {}; start elsewhere", std::strerror(errno));
  const Variables own = own_variables();
  variables_ = isolated_variables(own, env);
  const passwd* user = getpwuid(geteuid());  // ssh goes by this one
  homes_ = {own_variable("HOME"), user ? user->pw_dir : ""};
  std::erase_if(homes_, [](const std::string& home) {
    return !home.starts_with('/') || is_one_of("/ /usr /usr/bin /usr/sbin /dev/null", real_path(home));
  });
  homes_.erase(std::ranges::unique(homes_).begin(), homes_.end());
  if (homes_.empty()) homes_.emplace_back("/home/sandbox");
  real_homes_ = real_paths(homes_);
  check_directory(directory_, real_homes_);
  if (user)
    user_ = fmt::format("{}:x:{}:{}::{}:{}\n", user->pw_name, user->pw_uid, user->pw_gid, user->pw_dir, user->pw_shell);
  variables_.emplace("HOME", homes_.front());
  const std::string logical = own_variable("PWD");
  variables_["PWD"] = logical.starts_with('/') && real_path(logical) == directory_ ? logical : directory_;
  withheld_ = std::ranges::count_if(own, [&](const auto& each) { return !variables_.contains(each.first); });

  write_ = {variables_["PWD"]};
  for (const std::string& path : write) {
    if (type_of(path) == 0) {
      throw Error("--write {}: {}; {}", path, std::strerror(errno),
                  path.starts_with('~') ? "no shell has expanded the ~, so write $HOME" : "make it first");
    }
    writable_.push_back(real_path(path));
  }
  for (const std::string& path : write) write_.push_back(named_path(path, "--write"));
  if (state_.empty()) return;
  writable_.push_back(state_);
  write_.push_back(state_);
}

// An earlier command, or whoever wrote the project, may have left a link where the user expects a folder of the
// project.
std::string Isolation::named_path(const std::string& path, std::string_view flag) const {
  const std::string real = real_path(path);
  if (real == "/" || real == "/run")
    throw Error("--isolate cannot show all of {}; give {} what lies below it", real, flag);
  const std::vector<std::string> steps = steps_to(path);
  for (const std::string& step : steps) {
    const auto leads_out = [&](const std::string& folder) {
      return is_within(step, folder) && !is_within(real.empty() ? steps.back() : real, folder);
    };
    if (link_at(AT_FDCWD, step).empty() || std::ranges::none_of(writable_, leads_out)) continue;
    throw Error("{} {} leads to {} through {}, a link that a sandbox may have made; if you mean that, name it directly",
                flag, path, printable(steps.back()), printable(step));
  }
  return path_from(directory_, path);
}

// The real path of one that a variable or a setting gives. Empty unless it is the user's word, and names something
// narrower than a home.
std::string Isolation::trusted(const std::string& path) const {
  std::string real = path.starts_with('/') ? real_path(path) : "";
  const auto lies_in_it = [&](const std::string& home) { return is_within(home, real); };
  if (real.empty() || is_one_of("/tmp /run /var /dev /dev/* /proc/* /sys/*", real) ||
      std::ranges::any_of(real_homes_, lies_in_it))
    return "";
  const auto is_writable = [&](const std::string& step) { return is_within_any(step, writable_); };
  return (real == path ? is_writable(real) : std::ranges::any_of(steps_to(path), is_writable)) ? "" : real;
}

void Isolation::show(const std::string& path, SandboxSpec& spec) const {
  const mode_t type = type_of(path);
  const std::string real = type == S_IFDIR || type == S_IFREG ? trusted(path) : "";
  if (real.empty()) return;
  const auto covers_it = [&](const Place& place) { return place.kind == Place::kEmpty && is_within(real, place.path); };
  const bool is_system = is_within_any(real, system_folders()) && std::ranges::none_of(spec.places, covers_it);
  if (!is_system && real != path && !is_what_its_name_says(path, real)) return;
  if (!is_system || !is_within_any(path, system_folders()))
    spec.places.push_back({path, is_system ? Place::kSystem : Place::kReadable});
}

void Isolation::add_system(SandboxSpec& spec) const {
  for (const std::string& path : system_folders()) spec.places.push_back({path, Place::kSystem});
  for (const char* path : kTemporaryFolders) spec.places.push_back({path, Place::kEmpty, 01777});
  for (const std::string& home : homes_) spec.places.push_back({home, Place::kEmpty});
  if (!spec.tap.empty()) spec.places.push_back({"/dev/net/tun", Place::kReadable});

  // A user whom only a directory service knows would have no name, as that is asked through a socket.
  const std::string users = "\n" + read_if_there("/etc/passwd");
  if (users.size() > 1 && users.find("\n" + user_.substr(0, user_.find(':') + 1)) == std::string::npos) {
    spec.files.push_back({"/etc/passwd", user_ + users.substr(1)});
  }
}

void Isolation::add_project(SandboxSpec& spec) const {
  const Project& project = *project_;
  const std::vector<std::string> read_only = real_paths(spec.read_only);
  for (const std::string& path : write_) spec.places.push_back({path, Place::kWritable});
  std::vector<std::string> mirrored;
  for (const Repository& repository : project.repositories) {
    mirrored.push_back(repository.path);
    spec.places.push_back({repository.path, Place::kMirror});
  }
  for (const std::string& path : project.shared) spec.places.push_back({path, Place::kWritable});
  for (const std::string& path : read_only) {
    const bool is_needed =
        is_within_any(path, mirrored) || (is_within_any(path, writable_) && type_of(path) == S_IFDIR);
    if (is_needed) spec.places.push_back({path, Place::kReadOnly});
  }
  std::erase_if(spec.expose, [](const std::string& path) { return type_of(path) == 0 && !path.starts_with('~'); });
  for (const std::string& path : spec.expose) {
    const std::string real = real_path(path);
    const bool stays_writable = is_within_any(real, writable_) && !is_within_any(real, mirrored);
    spec.places.push_back({named_path(path, "--expose"),
                           stays_writable && !is_within_any(real, read_only) ? Place::kWritable : Place::kReadable});
  }
  std::ranges::copy(write_, std::back_inserter(spec.expose));  // they outrank a hidden folder around them, too
  const std::vector<std::string> named = real_paths(spec.expose);
  std::ranges::copy_if(project.sockets, std::back_inserter(spec.hide),
                       [&](const std::string& path) { return std::ranges::count(named, path) == 0; });
  std::ranges::copy(project.pointers, std::back_inserter(spec.read_only));
  for (const std::string& path : project.guarded_configs) {
    if (const auto text = read_at(AT_FDCWD, path, bound::kSettingsBytes))
      spec.files.push_back({path, config_for_sandbox(*text, false)});
  }
}

std::optional<std::string> Isolation::public_part(const std::string& path, SettingsFormat format,
                                                  SandboxSpec& spec) try {
  if (!is_regular_file(path) || access(path.c_str(), R_OK) != 0) return std::nullopt;
  const auto named_in_it = [&](const std::string& name) {
    return name.starts_with("~/") ? homes_.front() + name.substr(1) : path_from(parent_of(path), name);
  };
  const auto include = [&](const std::string& name) -> std::string {
    const std::string generated = fmt::format("{}/git/{}", kGeneratedFolder, ++included_);
    const auto text = included_ <= bound::kIncludedFiles && !trusted(named_in_it(name)).empty()
                          ? public_part(named_in_it(name), format, spec)
                          : std::nullopt;
    if (text) spec.files.push_back({generated, *text});
    return text ? generated : "";
  };
  const SettingsContext context{[&](const std::string& name) { return !spec.variable(name).empty(); }, include};
  PublicSettings settings = public_settings(format, read_file(path, bound::kSettingsBytes), path, context);
  for (const std::string& name : settings.files) {
    if (is_regular_file(named_in_it(name))) show(named_in_it(name), spec);
  }
  return std::move(settings.text);
} catch (const Error& error) {
  say(fmt::format("the sandbox gets none of the settings in {}: {}", path, error.what()));
  return "";
}

void Isolation::add_toolchains(SandboxSpec& spec) {
  const Toolchains toolchains(variables_, homes_.front());
  for (const std::string& path : toolchains.scratch) {
    if (type_of(path) == 0 ? !is_within_any(path, writable_) && !is_within_any(path, system_folders())
                           : !trusted(path).empty())
      spec.places.push_back({path, Place::kEmpty});
  }
  for (const std::string& path : toolchains.programs) show(path, spec);
  for (const std::string& path : trust_paths(variables_)) show(path, spec);
  const std::string& program = spec.command.front();
  const std::string search = program.find('/') == std::string::npos ? spec.variable("PATH") : directory_;
  for (const std::string_view folder : split(search, ':')) {
    const std::string path = path_from(std::string(folder), program);
    if (!is_regular_file(path)) continue;
    show(path, spec);
    break;
  }

  const std::vector<std::string> named = real_paths(spec.expose);
  const std::vector<std::string> hidden = real_paths(spec.hide);
  const auto is_ours_to_change = [&](const std::string& path) {
    const std::string real = trusted(path);
    return !real.empty() && !is_within_any(real, named) && !is_within_any(real, hidden);
  };
  std::ranges::copy_if(toolchains.hidden, std::back_inserter(spec.hide), is_ours_to_change);
  const Root root(spec.places);
  std::set<std::string> done;
  for (const auto& [path, format] : toolchains.settings) {
    if (!is_regular_file(path) || !is_ours_to_change(path)) continue;
    // One that the sandbox has anyway is replaced only if it must be.
    const bool is_shown = root.shows(real_parent_path(path));
    const std::string place = is_shown ? real_path(path) : real_parent_path(path);
    if (!done.insert(place).second || (is_shown && !may_hold_credentials(read_if_there(path)))) continue;
    const std::optional<std::string> text = public_part(path, format, spec);
    if (text) spec.files.push_back({is_shown || root.shows(parent_of(path)) ? place : path, *text, 0444, *text + "\n"});
  }
}

void Isolation::apply(SandboxSpec& spec) {
  std::vector<std::string> guarded = real_paths(spec.read_only);
  std::ranges::move(real_paths(spec.hide), std::back_inserter(guarded));
  auto survey =
      std::async(std::launch::async | std::launch::deferred, [&] { project_.emplace(writable_, guarded, state_); });
  add_system(spec);
  add_toolchains(spec);
  add_git_logins(git_hosts_, directory_, spec);
  survey.get();
  add_project(spec);
}

void Isolation::keep(Sandbox& sandbox, bool quiet) {
  keeper_.emplace(*project_, sandbox.take_mirrors(), sandbox.end(), directory_, quiet);
}

void Isolation::await_start() const {
  if (!keeper_->await()) throw Error("the process that mirrors git's files was killed, so nothing was run");
}

void Isolation::await_end() const {
  if (keeper_->await()) return;
  Findings findings(directory_);
  project_->check(findings);
  tell(findings, false);
  throw Error("the process that mirrors git's files was killed, so the command's last changes to them are lost");
}

std::string Isolation::reminder() const {
  std::string top = directory_;  // of the repository
  while (!top.empty() && type_of(top + "/.git") == 0) top = parent_of(top);
  const bool lacks_git = !trusted(top).empty();
  return fmt::format(
      "--isolate hid the home folder, /tmp, the host's sockets and {} variables, and left only {} writable; "
      "if the command needs more, add --expose PATH, --write PATH or --env NAME{}",
      withheld_,
      writable_.size() == (state_.empty() ? 1 : 2) ? "the working directory"
                                                   : "the working directory and --write's paths",
      lacks_git ? "; git needs --write " + printable(top) : "");
}

}  // namespace ng
