#include "launcher/container/files.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <numeric>

#include "common/error.h"
#include "common/limits.h"
#include "common/text.h"
#include "io/file.h"
#include "io/folder.h"
#include "io/path.h"
#include "launcher/java_store.h"
#include "proxy/tls/handles.h"

namespace ng {
namespace {

struct statx status_of_place(const Fd& place) {
  struct statx status{};
  statx(place.get(), "", AT_EMPTY_PATH, STATX_BASIC_STATS | STATX_MNT_ID, &status);
  return status;
}

std::string certificate_blocks(std::string_view pem) {
  std::string blocks;
  for (const std::string& der : certificates_in(pem)) {
    if (!parse_certificate(der)) continue;
    const std::string lines = absl::StrJoin(absl::StrSplit(absl::Base64Escape(der), absl::ByLength(64)), "\n");
    blocks += fmt::format("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines);
  }
  return blocks;
}

std::string tar_entry(std::string_view name, char type, std::string_view bytes, mode_t mode) {
  constexpr size_t kBlock = 512;
  std::string entry(name.substr(0, 100));
  entry.resize(100);
  entry += fmt::format("{:07o} 0000000 0000000 {:011o} {:011o}         {}", mode, bytes.size(), time(nullptr), type);
  entry.resize(257);
  entry += "ustar  ";  // GNU's, which has long names
  entry.resize(kBlock);
  const auto add = [](unsigned sum, char byte) { return sum + static_cast<uint8_t>(byte); };
  entry.replace(148, 7, fmt::format("{:07o}", std::accumulate(entry.begin(), entry.end(), 0U, add)));
  entry += bytes;
  entry.resize((entry.size() + kBlock - 1) / kBlock * kBlock);
  return entry;
}

}  // namespace

ContainerFiles::ContainerFiles(Fd root, const ContainerCommand& command)
    : root_(std::move(root)), read_only_(command.read_only) {
  for (const ContainerMount& mount : command.mounts) {
    const std::string found = future(mount.target);
    mounted_.push_back(found.empty() ? mount.target : found);
    if (mount.kind != ContainerMount::kBind || type_of(mount.source) == 0) unseen_.push_back(mounted_.back());
  }
}

Fd ContainerFiles::find(const std::string& path, int flags) const {
  constexpr int kTries = 16;  // any rename on the machine can disturb a lookup of ..
  const open_how how{.flags = static_cast<uint64_t>(O_PATH | O_CLOEXEC | flags),
                     .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
  for (int tries = 1;; ++tries) {
    Fd place(static_cast<int>(syscall(SYS_openat2, root_.get(), path.c_str(), &how, sizeof how)));
    if (place || errno != EAGAIN || tries == kTries) return place;
  }
}

// The kernel names a file of another mount namespace as it is known there.
std::string ContainerFiles::real(const std::string& path) const {
  const Fd place = path.starts_with('/') ? find(path) : Fd();
  return place ? link_at(AT_FDCWD, fmt::format("/proc/self/fd/{}", place.get())) : "";
}

std::string ContainerFiles::future(const std::string& path) const {
  std::string start = path;
  while (!start.empty() && !find(start, O_NOFOLLOW)) start = parent_of(start);
  if (start.empty()) return path;
  std::string found = real(start);
  if (start == path) return found;
  return S_ISDIR(mode(found)) ? (found == "/" ? "" : found) + path.substr(start.size()) : "";
}

mode_t ContainerFiles::mode(const std::string& path) const { return status_of_place(find(path)).stx_mode; }

std::string ContainerFiles::read(const std::string& path) const try {
  const Fd place = find(path);
  // Some of the kernel's own files block, and some are not the container's to read.
  if (!S_ISREG(status_of_place(place).stx_mode) || is_within_any(real(path), {"/proc", "/sys"})) return "";
  const std::string bytes = read_file(fmt::format("/proc/self/fd/{}", place.get()), bound::kTrustFileBytes);
  std::string step = real(path);
  bool is_public = (mode(step) & S_IROTH) != 0;
  while (!(step = parent_of(step)).empty()) is_public &= (mode(step) & S_IXOTH) != 0;
  const bool is_store = is_jks(bytes) || bytes.starts_with("\x30\x82") || bytes.starts_with("\x30\x83");  // or PKCS #12
  return (is_public && is_store) || is_the_images(real(path)) ? bytes : certificate_blocks(bytes);
} catch (const Error&) {
  return "";
}

bool ContainerFiles::is_the_images(const std::string& path) const {
  std::string start = path;
  while (!start.empty() && !find(start)) start = parent_of(start);
  return !is_within_any(path, mounted_) &&
         (start.empty() || status_of_place(find(start)).stx_mnt_id == status_of_place(root_).stx_mnt_id);
}

bool ContainerFiles::is_unseen(const std::string& path) const { return is_within_any(path, unseen_); }

bool ContainerFiles::is_hosts(const std::string& path, const std::string& on_host) const {
  struct stat inner{};
  struct stat outer{};
  return real(path) == path && !is_unseen(path) && fstat(find(path).get(), &inner) == 0 &&
         stat(on_host.c_str(), &outer) == 0 && inner.st_dev == outer.st_dev && inner.st_ino == outer.st_ino;
}

int ContainerFiles::lookup_status(const std::string& program, const std::string& search_path,
                                  const std::string& directory) const {
  int status = 127;
  const std::string folders = program.find('/') == std::string::npos ? search_path : ".";
  for (const std::string_view folder : split(folders, ':')) {
    const std::string path = path_from(path_from(directory, std::string(folder)), program);
    const mode_t found = mode(path);
    if ((S_ISREG(found) && (found & 0111) != 0) || is_unseen(future(path))) return 0;
    if (found != 0) status = 126;
  }
  return status;
}

std::string ContainerFiles::tar_of(const std::map<std::string, std::string>& files) const {
  std::string archive;
  for (const auto& [path, bytes] : files) {
    const mode_t before = mode(path);
    if (before != 0 && !S_ISREG(before)) continue;
    archive += tar_entry("name", 'L', path.substr(1) + '\0', 0644) +
               tar_entry(path.substr(1), '0', bytes, (before & 0666) | 0644);
  }
  return archive.append(1024, '\0');
}

}  // namespace ng
