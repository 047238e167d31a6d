#include "daemon/pods/container_root.h"

#include <fcntl.h>

#include <algorithm>

#include "common/error.h"
#include "common/text.h"
#include "io/file.h"
#include "io/folder.h"
#include "io/path.h"

namespace ng::oci {

ContainerRoot::ContainerRoot(const std::string& root, const std::vector<Mount>& mounts, User user)
    : mounts_{{"/", root}} {
  // As runc places them: in order, and as root.
  for (const Mount& mount : mounts) {
    if (std::string place = resolve(path_from("", mount.destination)); !place.empty()) {
      mounts_.push_back({std::move(place), mount.source});
    }
  }
  user_ = std::move(user);  // NOLINT(cppcoreguidelines-prefer-member-initializer)
}

const ContainerRoot::Mount& ContainerRoot::mount_of(const std::string& path) const {
  const auto holds = [&](const Mount& mount) { return is_within(path, mount.destination); };
  return *std::find_if(mounts_.rbegin(), std::prev(mounts_.rend()), holds);
}

ContainerRoot::Entry ContainerRoot::look_at(const std::string& path) const {
  const Mount& mount = mount_of(path);
  Entry entry{Fd(open(mount.source.c_str(), O_PATH | O_CLOEXEC))};
  if (path.size() > mount.destination.size()) {
    const std::string below = "./" + path.substr(mount.destination.size());
    entry.handle.reset(open_without_links(entry.handle.get(), below, O_PATH | O_NOFOLLOW));
  }
  if (entry.handle) fstat(entry.handle.get(), &entry.status);
  return entry;
}

bool ContainerRoot::permits(const struct stat& status, mode_t others_bit) const {
  const bool is_member = std::ranges::find(user_.groups, status.st_gid) != user_.groups.end();
  const unsigned shift = status.st_uid == user_.uid ? 6 : is_member ? 3 : 0;
  return user_.uid == 0 || (status.st_mode & (others_bit << shift)) != 0;
}

std::string ContainerRoot::resolve(const std::string& path) const {
  if (!path.starts_with('/') || path.find('\0') != std::string::npos) return "";
  std::string folder;  // empty for the root
  std::string rest = path;
  for (size_t steps = 0; !rest.empty(); ++steps) {
    if (steps == bound::kContainerPathSteps) return "";
    const std::string name = rest.substr(0, rest.find('/'));
    rest.erase(0, name.size() + 1);
    if (name == "..") folder = parent_of(folder);
    if (name.empty() || name == "." || name == "..") continue;
    std::string step = fmt::format("{}/{}", folder, name);
    const Entry entry = look_at(step);
    if (S_ISDIR(entry.status.st_mode) && !permits(entry.status, S_IXOTH)) return "";
    if (!S_ISLNK(entry.status.st_mode)) {
      folder = std::move(step);
      continue;
    }
    rest = fmt::format("{}/{}", link_at(entry.handle.get(), ""), rest);
    if (rest.starts_with('/')) folder.clear();
  }
  return folder.empty() ? "/" : folder;
}

bool ContainerRoot::exists(const std::string& path) const { return !path.empty() && look_at(path).handle; }

std::string ContainerRoot::read(const std::string& path) const {
  const auto [handle, status] = look_at(path);
  if (!S_ISREG(status.st_mode) || !permits(status, S_IROTH)) return "";
  if (status.st_size == 0 || std::cmp_greater(status.st_size, bound::kTrustFileBytes)) return "";
  return read_file(fmt::format("/proc/self/fd/{}", handle.get()), bound::kTrustFileBytes);
}

void ContainerRoot::write(const std::string& path, std::string_view bytes) const {
  const std::string action = fmt::format("write {} in the container", printable(path));
  const std::string parent = parent_of(path);
  Fd folder(must(open(mounts_.front().source.c_str(), O_PATH | O_CLOEXEC), action));
  for (const std::string_view part : split(parent, '/')) {
    if (part.empty()) continue;
    const std::string name(part);
    if (mkdirat(folder.get(), name.c_str(), 0) == 0) must(fchmodat(folder.get(), name.c_str(), 0755, 0), action);
    folder.reset(must(open_without_links(folder.get(), name, O_PATH | O_DIRECTORY), action));
  }
  // A new file, since the old one may be a device or have other names.
  const struct stat old = look_at(path).status;
  const std::string name = path.substr(parent.size() + 1);
  unlinkat(folder.get(), name.c_str(), 0);
  const Fd file(must(openat(folder.get(), name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0), action));
  if (S_ISREG(old.st_mode)) must(fchown(file.get(), old.st_uid, old.st_gid), action);
  must(fchmod(file.get(), 0644), action);
  must(write_all(file.get(), bytes) ? 0 : -1, action);
}

}  // namespace ng::oci
