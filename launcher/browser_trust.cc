// Browsers take their CAs from NSS databases, which they also write to and which outlive the sandbox. So the CA is in a
// database of its own, and each browser of which there is a sign is told to open that one as well.

#include <absl/strings/escaping.h>
#include <pwd.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "common/text.h"
#include "io/file.h"
#include "launcher/firefox_trust.h"
#include "launcher/nss_database.h"
#include "launcher/program.h"
#include "launcher/trust.h"
#include "proxy/tls/handles.h"
#include "sandbox/view.h"

namespace ng {
namespace {

constexpr std::string_view kOwnDatabase =
    "configdir='sql:/run/namegate/nssdb' tokenDescription='namegate' flags=readOnly,noKeyDB,noModDB";

// Where a browser of Chromium's family is installed, and where it reads policies.
constexpr auto kChromiumPolicies = std::to_array<std::pair<const char*, const char*>>({
    {"/etc/chromium", "/etc/chromium/policies/managed/0-namegate.json"},
    {"/opt/google/chrome", "/etc/opt/chrome/policies/managed/0-namegate.json"},
    {"/opt/microsoft/msedge", "/etc/opt/edge/policies/managed/0-namegate.json"},
});

std::string nss_module() {
  return fmt::format("\n\nlibrary=libsoftokn3.so\nname=namegate\nparameters={}\n\n", kOwnDatabase);
}

// The marker is a comment to the file's reader. NSS's list has our module too, and so needs no mount: outside a sandbox
// there is no such database, and NSS passes over it.
std::string blank_for(std::string_view path) {
  constexpr std::string_view kMarker = "namegate made this file for a sandbox, and will remove it";
  if (path.ends_with(".json")) return fmt::format("{{\"_comment\": \"{}\"}}\n", kMarker);
  if (path.ends_with(".txt")) return fmt::format("# {}{}", kMarker, nss_module());
  return fmt::format("{} {}\n", path.ends_with(".js") ? "//" : "#", kMarker);
}

bool exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

template <typename Test>
bool any_in(const std::string& folder, const Test& test) {
  std::error_code error;
  for (std::filesystem::directory_iterator at(folder, error), end; at != end; at.increment(error)) {
    if (test(at->path())) return true;
  }
  return false;
}

std::string folder_in(const Variables& variables, const char* name, const std::string& otherwise) {
  const auto found = variables.find(name);
  return found != variables.end() && found->second.starts_with('/') ? found->second : otherwise;
}

std::string home_of(const Variables& variables) {
  const passwd* user = variables.contains("HOME") ? nullptr : getpwuid(geteuid());
  return real_path(folder_in(variables, "HOME", user ? user->pw_dir : ""));
}

// Chromium has gone by the first if that is there, and from version 146 by the second otherwise.
std::array<std::string, 2> nss_folders(const Variables& variables) {
  const std::string home = home_of(variables);
  return {home + "/.pki/nssdb", folder_in(variables, "XDG_DATA_HOME", home + "/.local/share") + "/pki/nssdb"};
}

// By Playwright, Puppeteer or Selenium.
bool is_downloaded(std::string_view browser, const Variables& variables) {
  const std::string usual = home_of(variables) + "/.cache";
  const std::array caches{
      folder_in(variables, "PLAYWRIGHT_BROWSERS_PATH",
                folder_in(variables, "XDG_CACHE_HOME", usual) + "/ms-playwright"),
      folder_in(variables, "PUPPETEER_CACHE_DIR", usual + "/puppeteer"),
      folder_in(variables, "SE_CACHE_PATH", usual + "/selenium"),
  };
  return std::ranges::any_of(caches, [&](const std::string& cache) {
    return any_in(cache, [&](const auto& path) { return path.filename().string().starts_with(browser); });
  });
}

bool is_in_path(std::initializer_list<const char*> programs) {
  return std::ranges::any_of(programs, [](const char* name) { return !find_program(name).empty(); });
}

}  // namespace

void remove_browser_leftovers(const Variables& variables, const GuardedPaths& guarded) {
  const auto remove = [&](const std::string& path) { remove_blank(path, blank_for(path), guarded); };
  for (const auto& [installed, path] : kChromiumPolicies) remove(path);
  remove(FirefoxFiles::kPreferencesPath);
  remove(FirefoxFiles::kScriptPath);
  for (const std::string& folder : nss_folders(variables)) remove(folder + "/pkcs11.txt");
}

bool SandboxTrust::add_setting(const std::string& wanted, std::string bytes) {
  const std::string path = future_path(wanted);
  // An earlier sandbox may have left a link to any other file.
  if (!path.ends_with(wanted.substr(wanted.rfind('/'))) || guarded_.hides(path)) return false;
  const std::string existing = nearest_existing(path);
  const bool is_writable = access(existing.c_str(), W_OK) == 0;
  if (is_writable && path != wanted && existing != path) return false;
  // Where the command cannot write, the sandbox's view makes room.
  const bool needs_one = existing == path || (is_writable && !guarded_.holds(existing));
  if (needs_one && !mount_points_.emplace_front(path, blank_for(path), is_ours_to_change(wanted)).exists())
    return false;
  files[path] = {path, std::move(bytes)};
  return true;
}

// NSS loads every module that the user's database lists.
void SandboxTrust::add_nss_module(const Variables& before, bool is_needed) {
  const auto [older, newer] = nss_folders(before);
  if (guarded_.is_isolated) {
    const std::string path = older + "/pkcs11.txt";
    files[path] = {.path = path, .bytes = nss_module(), .if_hidden = nss_module()};
    return;
  }
  const std::string folder = !exists(older) && exists(newer) ? newer : older;
  // An earlier sandbox may have left a link to a file that this one must not see.
  const std::string wanted = folder + "/pkcs11.txt";
  const std::string path = future_path(wanted);
  if (!path.ends_with("/pkcs11.txt") || home_of(before).empty()) return;
  const std::string existing = nearest_existing(path);
  const std::string module = nss_module();
  if (guarded_.hides(existing) || is_within(path, "/run")) {
    files[path] = {.path = path, .bytes = module, .if_hidden = module};
    return;
  }
  struct stat status{};
  const bool may_make = (is_needed || exists(folder)) && is_ours_to_change(wanted) &&
                        stat(existing.c_str(), &status) == 0 && status.st_uid == geteuid();
  if ((existing != path && !may_make) || !mount_points_.emplace_front(path, blank_for(path), may_make).exists()) return;
  const std::string modules = read_if_there(path);
  if (!modules.ends_with(module)) files[path] = {path, modules + module, 0600, module};
}

bool SandboxTrust::is_ours_to_change(const std::string& path) const {
  return future_path(path) == path && !guarded_.holds(path);
}

void SandboxTrust::trust_in_browsers(const Variables& before) {
  // In a sandbox within a sandbox, the outer one's CA is still needed.
  std::vector<std::string> authorities = certificates_in(read_if_there("/run/namegate/ca.pem"));
  authorities.push_back(ca_.der);
  put("/run/namegate/nssdb/cert9.db", make_nss_database(authorities));

  // This one holds whatever $HOME is. Of two files with one policy, the later name wins: the administrator's.
  std::string list;
  for (const std::string& der : authorities) list += (list.empty() ? "" : ", ") + json_string(absl::Base64Escape(der));
  const auto overrides = [](const std::filesystem::path& path) {
    return path.filename() != "0-namegate.json" && read_if_there(path).find("\"CACertificates\"") != std::string::npos;
  };
  bool needs_module = is_downloaded("chrom", before) || is_in_path({"brave-browser", "vivaldi", "opera", "electron"}) ||
                      (!exists("/etc/chromium") && is_in_path({"chromium", "chromium-browser"}));
  for (const auto& [installed, path] : kChromiumPolicies) {
    if (!exists(installed)) continue;
    needs_module |= !add_setting(path, fmt::format("{{\"CACertificates\": [{}]}}\n", list)) ||
                    any_in(std::filesystem::path(path).parent_path(), overrides);
  }
  add_nss_module(before, needs_module);

  if (!is_in_path({"firefox", "firefox-esr"}) && !exists("/opt/firefox") && !is_downloaded("firefox", before)) return;
  FirefoxFiles firefox(kOwnDatabase);
  put(FirefoxFiles::kLateScriptPath, firefox.late_script);
  if (add_setting(FirefoxFiles::kScriptPath, std::move(firefox.script))) {
    add_setting(FirefoxFiles::kPreferencesPath, std::move(firefox.preferences));
  }
}

}  // namespace ng
