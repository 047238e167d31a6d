#pragma once

#include <string>
#include <string_view>

namespace ng {

// Firefox's policy for CAs would copy ours into the profile. These files make it open a second NSS database instead.
struct FirefoxFiles {
  explicit FirefoxFiles(std::string_view database);  // as SECMOD_OpenUserDB takes it

  static constexpr const char* kPreferencesPath = "/etc/firefox/defaults/pref/0-namegate.js";  // the first name wins
  static constexpr const char* kScriptPath = "/etc/firefox/platform.ini";
  static constexpr const char* kLateScriptPath = "/run/namegate/firefox.js";
  std::string preferences;
  std::string script;
  std::string late_script;
};

}  // namespace ng
