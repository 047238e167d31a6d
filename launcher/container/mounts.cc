#include "launcher/container/mounts.h"

#include <sys/stat.h>

#include <climits>

#include "common/error.h"
#include "common/text.h"
#include "io/file.h"
#include "io/path.h"
#include "sandbox/side_doors.h"

namespace ng {
namespace {

bool mount_shows(const ContainerMount& bind, const std::string& real) {
  return !real.empty() && (bind.source == "/" || is_within(real, bind.source) || is_within(bind.source, real));
}

// Whether the container could rename it, or put another in its place.
bool can_replace(const ContainerMount& bind, const std::string& step) {
  return !bind.read_only && step != bind.source && is_within(step, bind.source);
}

Error refused_mount(const ContainerMount& bind, std::string_view why) {
  return Error("the mount of {} is refused: {}", printable(bind.source), why);
}

}  // namespace

std::string without_links(const std::string& path) {
  if (path.empty()) return "";
  // No file has so long a name, so that step is no link.
  const std::string folder = parent_of(steps_to(path + "/" + std::string(NAME_MAX + 1, 'x')).back());
  return folder.empty() ? "/" : folder;
}

void check_for_side_doors(const std::vector<ContainerMount>& binds, const std::vector<std::string>& engines,
                          const std::vector<std::string>& exposed) {
  if (binds.empty()) return;
  std::vector<std::string> sources;
  std::ranges::transform(binds, std::back_inserter(sources), &ContainerMount::source);
  std::vector<std::string> of_engines = engine_sockets(sources);
  of_engines.insert(of_engines.end(), engines.begin(), engines.end());
  for (const std::string& run : {std::string("/run"), own_variable("XDG_RUNTIME_DIR")}) {
    for (const char* name : {"/docker.sock", "/docker", "/podman", "/containerd", "/crio", "/buildkit"}) {
      if (!run.empty()) of_engines.push_back(run + name);
    }
  }

  SandboxSpec host;
  for (char** entry = environ; *entry; ++entry) host.environment.emplace_back(*entry);
  std::vector<std::string> doors = side_doors(host, Root());
  std::ranges::copy_if(served_paths(), std::back_inserter(doors),
                       [](const std::string& path) { return path.starts_with('/') && type_of(path) == S_IFSOCK; });
  // Daemons that start later listen in /run too.
  std::ranges::copy_if(sources, std::back_inserter(doors), [](const std::string& path) {
    return type_of(path) == S_IFSOCK || (is_within(path, "/run") && type_of(path) != S_IFREG);
  });
  std::vector<std::string> accepted;
  std::ranges::transform(exposed, std::back_inserter(accepted), without_links);
  std::erase(accepted, "");

  for (const ContainerMount& bind : binds) {
    for (const std::string& path : of_engines) {
      if (!mount_shows(bind, without_links(path))) continue;
      throw refused_mount(bind,
                          fmt::format("{} leads to a container engine, and what the container starts through that runs "
                                      "outside the gate; drop it",
                                      printable(without_links(path))));
    }
    const bool is_harmless = is_one_of("/dev/null /dev/zero /dev/random /dev/urandom /dev/shm /dev/shm/*", bind.source);
    const mode_t type = type_of(bind.source);
    if (!is_harmless && (bind.source == "/" || is_within_any(bind.source, {"/proc", "/sys", "/dev"}) ||
                         type == S_IFBLK || type == S_IFCHR)) {
      throw refused_mount(bind,
                          "the host's processes, devices and kernel settings lead round the gate; mount only files");
    }
    for (const std::string& path : doors) {
      const std::string real = without_links(path);
      if (!mount_shows(bind, real) || is_within_any(real, accepted) || is_within_any(bind.source, accepted)) continue;
      throw refused_mount(bind,
                          fmt::format("a program that listens at {0} could connect for the container; mount less, or "
                                      "accept that with namegate's --expose {0}",
                                      printable(real)));
    }
  }
}

void check_not_mounted(const std::vector<ContainerMount>& binds, const std::vector<std::string>& paths,
                       std::string_view what, std::string_view fix) {
  for (const ContainerMount& bind : binds) {
    for (const std::string& path : paths) {
      const auto can_move = [&](const std::string& step) { return can_replace(bind, step); };
      if (!mount_shows(bind, real_path(path)) && std::ranges::none_of(steps_to(path), can_move)) continue;
      throw refused_mount(bind, fmt::format("it gives the container {}, {}; {}", printable(path), what, fix));
    }
  }
}

std::string target_of(const std::string& path, const ContainerMount& bind, const std::vector<ContainerMount>& mounts,
                      const ContainerFiles& files) {
  if (!is_within(path, bind.source)) return "";
  std::string target = bind.target + path.substr(bind.source.size());
  const auto lies_over = [&](const ContainerMount& other) {
    return other.target.size() > bind.target.size() && is_within(target, other.target);
  };
  if (std::ranges::any_of(mounts, lies_over)) return "";
  // An image's link can lead to one place when the first mount is made, and to another for the second.
  if (files.is_hosts(target, path)) return target;
  throw refused_mount(bind, fmt::format("namegate cannot guard {}, as a link or a volume lies on the way to {}; choose "
                                        "another target",
                                        printable(path), printable(target)));
}

// Linux does not rename or remove a mount point.
std::vector<ContainerMount> mounts_to_protect(const std::vector<std::string>& paths,
                                              const std::vector<ContainerMount>& mounts, const ContainerFiles& files) {
  std::vector<std::string> whole;
  std::ranges::transform(paths, std::back_inserter(whole), real_path);
  std::erase(whole, "");
  std::map<std::string, ContainerMount> added;  // by target
  for (const ContainerMount& bind : mounts) {
    if (bind.kind != ContainerMount::kBind) continue;
    for (const std::string& path : paths) {
      const auto refuse = [&](std::string_view why) {
        return refused_mount(bind, fmt::format("the container could change {}{}", printable(path), why));
      };
      const std::string real = real_path(path);
      if (!bind.read_only && !real.empty() && is_within(bind.source, real)) throw refuse("; add :ro");
      for (const std::string& step : steps_to(path)) {
        // The engine may leave a mount writable that lies inside a read-only one.
        if (!can_replace(bind, step) && (step != real || step == bind.source || !is_within(step, bind.source)))
          continue;
        if (real_path(step) != step)
          throw refuse(fmt::format(" by way of {}; name a file that exists, by a path with no link", printable(step)));
        const std::string target = target_of(step, bind, mounts, files);
        if (!target.empty()) added[target] = {ContainerMount::kBind, step, target, is_within_any(step, whole)};
      }
    }
  }
  std::vector<ContainerMount> list;
  for (auto& [target, mount] : added) list.push_back(std::move(mount));
  return list;
}

}  // namespace ng
