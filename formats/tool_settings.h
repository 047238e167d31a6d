#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

// What an isolated sandbox gets of the user's settings for package managers and git: a list of known keys, and of
// their URLs no credentials.
namespace ng {

enum class SettingsFormat : uint8_t { kNpm, kYarn, kYarnBerry, kPip, kUv, kCargo, kGo, kConda, kMaven, kGit };

struct PublicSettings {
  std::string text;
  std::vector<std::string> files;  // that it names, such as a bundle of CAs
};

struct SettingsContext {
  // Whether the sandbox has this variable. A credential that is only a reference to one, ${NAME}, is kept.
  std::function<bool(const std::string&)> has_variable;
  // Where the sandbox finds the public part of a file that git's settings include. Empty if nowhere.
  std::function<std::string(const std::string&)> include;
};

// Takes the file as it was saved; `path` is for messages. Throws Error if its tool could not read it either.
PublicSettings public_settings(SettingsFormat format, std::string_view bytes, const std::string& path,
                               const SettingsContext& context);

bool may_hold_credentials(std::string_view bytes);

// Any text, without the passwords, tokens as user names and queries of the URLs in it.
std::string without_logins(std::string_view text, const SettingsContext& context = {});
// The same, and a part of a path that looks like a token, as some registries have, is replaced.
std::string without_tokens(std::string_view text, const SettingsContext& context = {});

}  // namespace ng
