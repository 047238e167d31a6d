// Browsers take their CAs from NSS databases, which they also write to and which outlive the sandbox. So the CA is in a
// database of its own, and each browser is told to open that one as well.

#include <absl/strings/escaping.h>
#include <pwd.h>
#include <sys/stat.h>

#include "common/text.h"
#include "io/file.h"
#include "launcher/firefox_trust.h"
#include "launcher/nss_database.h"
#include "launcher/trust.h"
#include "proxy/tls/handles.h"
#include "sandbox/view.h"

namespace ng {
namespace {

constexpr std::string_view kOwnDatabase =
    "configdir='sql:/run/namegate/nssdb' tokenDescription='namegate' flags=readOnly,noKeyDB,noModDB";

// Where a browser of Chromium's family is installed, and where it reads policies.
constexpr auto kChromiumPolicies = std::to_array<std::pair<const char*, const char*>>({
    {"/etc/chromium", "/etc/chromium"},
    {"/opt/google/chrome", "/etc/opt/chrome"},
    {"/opt/microsoft/msedge", "/etc/opt/edge"},
});

// Without symbolic links, also if its last parts do not exist yet.
std::string future_path(const std::string& path) {
  const std::string existing = nearest_existing(path);
  const std::string real = real_path(existing);
  return real.empty() || real == "/" ? "" : real + path.substr(existing.size());
}

}  // namespace

void SandboxTrust::add_setting(const std::string& wanted, std::string bytes, const std::string& blank) {
  const std::string path = future_path(wanted);
  if (path.empty()) return;
  const std::string existing = nearest_existing(path);
  // Where we cannot write, neither can the command, and the sandbox's view makes room.
  const bool can_have_one = existing == path || access(existing.c_str(), W_OK) == 0;
  if (!can_have_one || mount_points_.emplace_front(path, blank).exists()) files[path] = {path, std::move(bytes)};
}

// NSS loads every module that the user's database lists. Chromium has gone by $HOME/.pki if that is there, and from
// version 146 by the folder for data otherwise.
void SandboxTrust::add_nss_module(const Variables& before) {
  const passwd* user = before.contains("HOME") ? nullptr : getpwuid(geteuid());
  const std::string home = user ? user->pw_dir : value_in(before, "HOME");
  if (!home.starts_with('/')) return;
  const std::string data = value_in(before, "XDG_DATA_HOME");
  std::string folder = home + "/.pki/nssdb";
  const std::string newer = (data.starts_with('/') ? data : home + "/.local/share") + "/pki/nssdb";
  if (real_path(folder).empty() && !real_path(newer).empty()) folder = newer;

  // An earlier sandbox may have left a link to a file that this one must not see.
  const std::string path = future_path(folder + "/pkcs11.txt");
  if (!path.ends_with("/pkcs11.txt") || real_path(home).empty()) return;
  const std::string existing = nearest_existing(path);
  if (struct stat status{}; existing != path && (stat(existing.c_str(), &status) != 0 || status.st_uid != geteuid() ||
                                                 access(existing.c_str(), W_OK) != 0)) {
    return;
  }
  const std::string module = fmt::format("\n\nlibrary=libsoftokn3.so\nname=namegate\nparameters={}\n\n", kOwnDatabase);
  const std::string modules = read_if_there(path);
  add_setting(path, modules.ends_with(module) ? modules : modules + module, "");
  if (files.contains(path)) files[path].if_hidden = module;
}

void SandboxTrust::trust_in_browsers(const Variables& before) {
  // In a sandbox within a sandbox, the outer one's CA is still needed.
  std::vector<std::string> authorities = certificates_in(read_if_there("/run/namegate/ca.pem"));
  authorities.push_back(ca_);
  put("/run/namegate/nssdb/cert9.db", make_nss_database(authorities));
  add_nss_module(before);

  // This one holds whatever $HOME is. Of two files with one policy, the later name wins: the administrator's.
  std::string list;
  for (const std::string& der : authorities) list += (list.empty() ? "" : ", ") + json_string(absl::Base64Escape(der));
  for (const auto& [installed, folder] : kChromiumPolicies) {
    if (access(installed, F_OK) != 0) continue;
    add_setting(fmt::format("{}/policies/managed/0-namegate.json", folder),
                fmt::format("{{\"CACertificates\": [{}]}}\n", list), "{}\n");
  }

  FirefoxFiles firefox(kOwnDatabase);
  put(FirefoxFiles::kLateScriptPath, firefox.late_script);
  add_setting(FirefoxFiles::kScriptPath, std::move(firefox.script), "");
  add_setting(FirefoxFiles::kPreferencesPath, std::move(firefox.preferences), "");
}

}  // namespace ng
