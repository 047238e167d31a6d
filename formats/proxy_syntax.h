#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "policies/web_proxy.h"

// Web proxies, as people write them in flags and variables.
namespace ng {

// "http://user:password@proxy.example.com:3128", with or without its scheme, login and port. Throws Error, whose text
// never quotes the URL: any part of a mistyped one may be a password.
WebProxy parse_proxy_url(std::string_view text);
// Where a proxy of any kind is, SOCKS too. None if that is no URL.
std::optional<WebProxy> place_of_proxy(std::string_view text);

// One target as a policy has it, or else a list as $no_proxy has it. Throws Error.
std::vector<Target> parse_no_proxy(std::string_view text);

struct NoProxyList {
  std::vector<Target> targets;      // without the loopback, which a sandbox has to itself
  std::vector<std::string> unread;  // entries that name no hosts
  bool has_star = false;            // the entry that means every host, which is not among the targets
};
// A name in $no_proxy covers those below it, as it does for curl, wget, Python and Go.
NoProxyList read_no_proxy_list(std::string_view text);

// Whether the variable tells some program to use a web proxy, or how, or when not to.
bool is_proxy_variable(std::string_view name);
bool holds_proxy_url(std::string_view name);  // of those, the ones that say which

struct NamedProxy {
  std::string variable;
  WebProxy proxy;       // without credentials
  bool usable = false;  // by --upstream-proxy, which a SOCKS proxy is not
};
// Those that the variables name, each once. First comes the one that most programs would use for HTTPS.
std::vector<NamedProxy> proxies_named_in(const std::map<std::string, std::string>& variables);

}  // namespace ng
