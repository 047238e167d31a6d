#include "io/path.h"

#include <fnmatch.h>
#include <glob.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>

#include "common/error.h"
#include "common/fd.h"
#include "io/file.h"

namespace ng {

bool is_within(std::string_view path, std::string_view folder) {
  return path.starts_with(folder) && (folder == "/" || path.size() == folder.size() || path[folder.size()] == '/');
}

bool is_within_any(std::string_view path, const std::vector<std::string>& folders) {
  return std::ranges::any_of(folders, [&](const std::string& folder) { return is_within(path, folder); });
}

std::string parent_of(const std::string& path) { return path.substr(0, path.rfind('/')); }

std::string path_from(const std::string& folder, const std::string& path) {
  return path.starts_with('/') ? path : folder + "/" + path;
}

bool is_one_of(std::string_view patterns, const std::string& text) {
  for (size_t end = 0; !patterns.empty(); patterns.remove_prefix(std::min(end + 1, patterns.size()))) {
    end = std::min(patterns.find(' '), patterns.size());
    const bool may_match = patterns[0] == text[0] || patterns[0] == '*' || patterns[0] == '?' || patterns[0] == '[';
    if (may_match && fnmatch(std::string(patterns.substr(0, end)).c_str(), text.c_str(), 0) == 0) return true;
  }
  return false;
}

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

std::vector<std::string> matches(const std::string& folder, const std::string& pattern) {
  std::string escaped;
  for (const char c : folder)
    escaped += std::string_view("*?[\\").find(c) == std::string::npos ? std::string{c} : std::string{'\\', c};
  glob_t found{};
  const Owned<glob_t, globfree> owner(&found);
  if (glob((escaped + pattern).c_str(), GLOB_NOSORT, nullptr, &found) != 0) return {};
  return {found.gl_pathv, found.gl_pathv + found.gl_pathc};
}

std::vector<std::string> steps_to(const std::string& path) {
  constexpr int kMostLinks = 40;  // as in the kernel
  std::vector<std::string> steps;
  std::string folder;  // empty for the root
  std::string rest = path.starts_with('/') ? path : real_path(".") + "/" + path;
  for (int links = 0; !rest.empty();) {
    const std::string name = rest.substr(0, rest.find('/'));
    rest.erase(0, name.size() + 1);
    if (name == ".." && !folder.empty()) folder.erase(folder.rfind('/'));
    if (name.empty() || name == "." || name == "..") continue;
    const std::string& step = steps.emplace_back(fmt::format("{}/{}", folder, name));
    std::array<char, PATH_MAX> target{};
    if (readlink(step.c_str(), target.data(), target.size() - 1) < 0) {
      folder = step;
      continue;
    }
    if (++links > kMostLinks) throw Error("{} leads through too many symbolic links; name the file itself", path);
    if (target[0] == '/') folder.clear();
    rest = fmt::format("{}/{}", target.data(), rest);
  }
  return steps;
}

}  // namespace ng
