#include "sandbox/owned_files.h"

#include <glob.h>
#include <pwd.h>
#include <sys/stat.h>

#include <set>

#include "common/limits.h"
#include "common/text.h"
#include "io/file.h"
#include "io/path.h"

namespace ng {
namespace {

std::string variable_or(const std::string& name, const std::string& otherwise) {
  const char* value = getenv(name.c_str());
  return value ? value : otherwise;
}

// Takes one argument off the line, as ssh splits them.
std::string take_ssh_argument(std::string_view& line) {
  std::string argument;
  char quote = 0;
  while (!line.empty() && (quote || (line[0] != ' ' && line[0] != '\t'))) {
    const char next = line.size() > 1 ? line[1] : '\0';
    size_t used = 1;
    if (line[0] == '\\' && std::string_view("\\\"' ").find(next) != std::string_view::npos) {
      argument += line[used++];
    } else if (quote ? line[0] == quote : line[0] == '"' || line[0] == '\'') {
      quote = quote ? '\0' : line[0];
    } else if (line[0] == '%' && next) {
      argument += next == '%' ? '%' : next == 'd' ? '~' : '*';
      used = 2;
    } else {
      argument += line[0];
    }
    line.remove_prefix(used);
  }
  line = trim(line);
  return argument;
}

std::string with_variables(std::string pattern) {
  for (size_t at = 0, end = 0; (end = pattern.find('}', at = pattern.find("${", at))) != std::string::npos;) {
    const std::string value = variable_or(pattern.substr(at + 2, end - at - 2), "*");
    pattern.replace(at, end + 1 - at, value);
    at += value.size();
  }
  return pattern;
}

class OwnedFiles {
 public:
  // Returns the file's text. `refused` are the permissions with which the program takes no file of root's either.
  std::string add(const std::string& path, mode_t refused) {
    struct stat status{};
    if (++looks_ > bound::kOwnedFiles || stat(path.c_str(), &status) != 0) return "";
    if (!S_ISREG(status.st_mode) || std::cmp_greater(status.st_size, bound::kOwnedFileBytes)) return "";
    // An earlier sandbox may have written the path, and the launcher's /proc is not for this one to read.
    const std::string real = real_path(path);
    if (real.empty() || is_within(real, "/proc") || is_within(real, "/sys")) return "";
    if (access(real.c_str(), R_OK) != 0 || !seen_.insert(real).second) return "";
    std::string bytes = read_file(real, bound::kOwnedFileBytes);
    if (status.st_uid == 0 && (status.st_mode & refused) == 0) files.push_back({real, bytes, 0400});
    return bytes;
  }

  // `folder` is where a relative Include starts.
  void add_ssh_configuration(const std::string& path, const std::string& folder) {
    for (const std::string& include : ssh_includes(add(path, S_IWGRP | S_IWOTH))) {
      if (++looks_ > bound::kOwnedFiles) return;
      std::string pattern = with_variables(include);
      if (!pattern.starts_with('/') && !pattern.starts_with('~')) pattern.insert(0, folder + "/");
      glob_t found{};
      const Owned<glob_t, globfree> owner(&found);
      if (glob(pattern.c_str(), GLOB_TILDE, nullptr, &found) != 0) continue;
      for (size_t at = 0; at < found.gl_pathc; ++at) add_ssh_configuration(found.gl_pathv[at], folder);
    }
  }

  std::vector<SandboxSpec::File> files;

 private:
  std::set<std::string> seen_;
  size_t looks_ = 0;
};

}  // namespace

std::vector<std::string> ssh_includes(std::string_view configuration) {
  std::vector<std::string> patterns;
  for (std::string_view line : split(configuration, '\n')) {
    line = trim(line);
    const size_t end = line.find_first_of(" \t=");
    if (end == std::string_view::npos || lower(line.substr(0, end)) != "include") continue;
    line = trim(line.substr(end));
    if (line.starts_with('=')) line = trim(line.substr(1));
    while (!line.empty() && !line.starts_with('#')) patterns.push_back(take_ssh_argument(line));
  }
  return patterns;
}

std::vector<SandboxSpec::File> owner_checked_files() {
  if (geteuid() == 0) return {};
  const passwd* user = getpwuid(geteuid());
  const std::string home = user ? user->pw_dir : variable_or("HOME", "/nonexistent");  // ssh ignores $HOME
  OwnedFiles owned;
  owned.add(variable_or("PGSSLKEY", variable_or("HOME", home) + "/.postgresql/postgresql.key"),
            S_IWGRP | S_IXGRP | S_IRWXO);
  owned.add_ssh_configuration("/etc/ssh/ssh_config", "/etc/ssh");
  owned.add_ssh_configuration("/usr/etc/ssh/ssh_config", "/etc/ssh");
  owned.add_ssh_configuration(home + "/.ssh/config", home + "/.ssh");
  return std::move(owned.files);
}

}  // namespace ng
