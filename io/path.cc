#include "io/path.h"

#include <unistd.h>

#include <array>
#include <climits>

#include "common/error.h"
#include "io/file.h"

namespace ng {

bool is_within(std::string_view path, std::string_view folder) {
  return path.starts_with(folder) && (folder == "/" || path.size() == folder.size() || path[folder.size()] == '/');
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
