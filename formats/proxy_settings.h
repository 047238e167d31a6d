#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "policies/web_proxy.h"

// Web proxies in the settings of package managers, git, curl, wget and shells.
namespace ng {

struct ProxySettings {
  std::string rest;               // the file without them
  std::vector<std::string> urls;  // of the proxies, as they were written
};
// The path tells the format. Every byte that is not part of a proxy's setting stays.
ProxySettings take_out_proxies(const std::string& path, std::string_view text);

struct ProxyFile {
  std::string path;
  ProxySettings settings;
};
// The user's and the system's files that have any. A project's own are not among them.
// With `holds_login`, a file also loses each word that passes that test.
using HoldsLogin = std::function<bool(const std::string&)>;
std::vector<ProxyFile> files_with_proxies(const std::map<std::string, std::string>& variables,
                                          const HoldsLogin& holds_login);

// The proxies that the variables and those files name, each once and without credentials.
std::vector<WebProxy> proxies_in_use(const std::map<std::string, std::string>& variables);

}  // namespace ng
