#include "daemon/pods/container_root.h"

#include <fcntl.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sys/xattr.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstring>

#include "common/error.h"
#include "common/text.h"
#include "io/file.h"
#include "io/folder.h"
#include "io/path.h"

namespace ng::oci {
namespace {

std::string path_of_handle(const Fd& handle) { return fmt::format("/proc/self/fd/{}", handle.get()); }

// Whether an entry of the file's ACL that applies to the user lacks the permission.
bool acl_withholds(const Fd& handle, const ContainerRoot::User& user, bool is_member, mode_t others_bit) {
  std::array<char, XATTR_SIZE_MAX> acl;
  const ssize_t size = getxattr(path_of_handle(handle).c_str(), "system.posix_acl_access", acl.data(), acl.size());
  posix_acl_xattr_entry entry{};
  for (size_t at = sizeof(posix_acl_xattr_header); std::cmp_less_equal(at + sizeof entry, size); at += sizeof entry) {
    std::memcpy(&entry, acl.data() + at, sizeof entry);
    const bool applies = user.is_mapped || entry.e_tag == ACL_MASK || (entry.e_tag == ACL_GROUP_OBJ && is_member) ||
                         (entry.e_tag == ACL_USER && entry.e_id == user.uid) ||
                         (entry.e_tag == ACL_GROUP && user.groups.contains(entry.e_id));
    if (applies && (entry.e_perm & others_bit) == 0) return true;
  }
  return false;
}

}  // namespace

ContainerRoot::ContainerRoot(const std::string& root, const std::vector<Mount>& mounts, User user)
    : mounts_{{"/", root}} {
  // As runc places them: in order, and as root.
  for (const Mount& mount : mounts) {
    std::string place = resolve(path_from("", mount.destination));
    if (place.empty())
      throw Error("the mount path {} is too long, or its links are; mend it or the image",
                  printable(mount.destination));
    mounts_.push_back({std::move(place), mount.source, mount.is_read_only});
  }
  user_ = std::move(user);  // NOLINT(cppcoreguidelines-prefer-member-initializer)
}

const ContainerRoot::Mount& ContainerRoot::mount_of(const std::string& path) const {
  const auto holds = [&](const Mount& mount) { return is_within(path, mount.destination); };
  return *std::find_if(mounts_.rbegin(), std::prev(mounts_.rend()), holds);
}

ContainerRoot::Entry ContainerRoot::look_at(const std::string& path) const {
  if (++lookups_ > bound::kContainerLookups)
    throw Error("the container's mounts and links take over {} steps to follow; use fewer", bound::kContainerLookups);
  const Mount& mount = mount_of(path);
  Entry entry{Fd(open(mount.source.c_str(), O_PATH | O_CLOEXEC))};
  if (path.size() > mount.destination.size()) {
    const std::string below = "./" + path.substr(mount.destination.size());
    entry.handle.reset(open_without_links(entry.handle.get(), below, O_PATH | O_NOFOLLOW));
  }
  if (entry.handle) fstat(entry.handle.get(), &entry.status);
  return entry;
}

bool ContainerRoot::permits(const Entry& entry, mode_t others_bit) const {
  const bool is_member = user_.groups.contains(entry.status.st_gid);
  const unsigned shift = entry.status.st_uid == user_.uid ? 6 : is_member ? 3 : 0;
  const mode_t needed = user_.is_mapped ? others_bit * 0111 : others_bit << shift;
  return user_.reads_all ||
         ((entry.status.st_mode & needed) == needed &&
          (needed == others_bit << 6U || !acl_withholds(entry.handle, user_, is_member, others_bit)));
}

bool ContainerRoot::is_readable(const Entry& entry) const {
  return S_ISREG(entry.status.st_mode) && std::cmp_less_equal(entry.status.st_size, bound::kTrustFileBytes) &&
         permits(entry, S_IROTH);
}

std::string ContainerRoot::resolve(const std::string& path) const {
  if (!path.starts_with('/') || path.find('\0') != std::string::npos) return "";
  std::string folder;  // empty for the root
  std::string rest = path;
  for (size_t steps = 0, links = 0; !rest.empty(); ++steps) {
    if (steps == bound::kContainerPathSteps || folder.size() + rest.size() >= bound::kContainerPathBytes) return "";
    const std::string name = rest.substr(0, rest.find('/'));
    rest.erase(0, name.size() + 1);
    if (name.size() > NAME_MAX) return "";
    if (name == "..") folder = parent_of(folder);
    if (name.empty() || name == "." || name == "..") continue;
    std::string step = fmt::format("{}/{}", folder, name);
    const Entry entry = look_at(step);
    if (S_ISDIR(entry.status.st_mode) && !permits(entry, S_IXOTH)) return "";
    if (!S_ISLNK(entry.status.st_mode)) {
      folder = std::move(step);
      continue;
    }
    if (++links > bound::kContainerPathLinks) return "";
    rest = fmt::format("{}/{}", link_at(entry.handle.get(), ""), rest);
    if (rest.starts_with('/')) folder.clear();
  }
  return folder.empty() ? "/" : folder;
}

bool ContainerRoot::exists(const std::string& path) const { return !path.empty() && look_at(path).handle; }

bool ContainerRoot::can_write(const std::string& path) const {
  if (path.empty() || &mount_of(path) != &mounts_.front()) return false;
  // runc will make a folder of whatever has a mount below it.
  if (std::ranges::any_of(mounts_, [&](const Mount& mount) { return is_within(mount.destination, path); }))
    return false;
  if (exists(path)) return is_readable(look_at(path));
  std::string folder = parent_of(path);
  while (!folder.empty() && !exists(folder)) folder = parent_of(folder);
  return folder.empty() || S_ISDIR(look_at(folder).status.st_mode);
}

bool ContainerRoot::can_cover(const std::string& path) const {
  const Mount& mount = mount_of(path);
  return (mount.is_read_only || mount.destination == path) && is_readable(look_at(path));
}

std::string ContainerRoot::read(const std::string& path) const {
  const Entry entry = look_at(path);
  if (!is_readable(entry) || entry.status.st_size == 0) return "";
  return read_file(path_of_handle(entry.handle), bound::kTrustFileBytes);
}

void ContainerRoot::pass_mode(const std::string& path, const Fd& file) const {
  const std::string action = fmt::format("keep the owner and mode of {} in the container", printable(path));
  const struct stat old = look_at(path).status;
  if (S_ISREG(old.st_mode)) must(fchown(file.get(), old.st_uid, old.st_gid), action);
  must(fchmod(file.get(), S_ISREG(old.st_mode) ? old.st_mode & ACCESSPERMS : 0644), action);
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
  // A new file, since the old one may have other names.
  const char* draft = ".namegate-draft";
  unlinkat(folder.get(), draft, 0);
  const Fd file(must(openat(folder.get(), draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0), action));
  pass_mode(path, file);
  must(write_all(file.get(), bytes) ? renameat(folder.get(), draft, folder.get(), &path[parent.size() + 1]) : -1,
       action);
}

}  // namespace ng::oci
