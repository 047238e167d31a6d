#include "formats/proxy_syntax.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <boost/url/authority_view.hpp>
#include <ranges>

#include "common/error.h"
#include "common/limits.h"
#include "common/text.h"
#include "formats/syntax.h"
#include "io/path.h"
#include "policies/matcher.h"
#include "policies/request.h"

namespace ng {
namespace {

constexpr std::string_view kProxyExample = "write one like http://proxy.example.com:3128";

struct ProxyUrl {
  std::string scheme;
  std::string_view login;
  std::string_view place;  // the host, and what follows it
};

// The login ends at the last @, since people leave `@`, `#`, `/` and `\` in it unescaped, which no URL parser takes.
ProxyUrl cut_proxy_url(std::string_view text) {
  text = trim(text);
  ProxyUrl url{.scheme = "http"};
  if (const size_t colon = text.find(':'); colon != std::string_view::npos && text.substr(colon).starts_with("://")) {
    url.scheme = lower(text.substr(0, colon));
    text.remove_prefix(colon + 3);
  }
  const size_t at = text.rfind('@');
  if (at != std::string_view::npos) url.login = text.substr(0, at);
  url.place = text.substr(at + 1);
  return url;
}

WebProxy proxy_at(std::string_view place, uint16_t default_port) {
  if (place.ends_with('/')) place.remove_suffix(1);
  if (place.find('/') != std::string_view::npos) {
    throw Error("it has a path, as a PAC file's URL does; give the HOST:PORT that follows PROXY in that file");
  }
  const auto url = boost::urls::parse_authority({place.data(), place.size()});
  if (!url) throw Error("it is not a URL; {}, with an IPv6 address in brackets", kProxyExample);
  const uint64_t port = url->has_port() ? parse_number(std::string(url->port())).value_or(0) : default_port;
  if (port == 0 || port > UINT16_MAX) throw Error("its port is not from 1 to 65535; {}", kProxyExample);
  WebProxy proxy{.address = Address::parse(url->host_address()), .port = static_cast<uint16_t>(port)};
  if (proxy.address) return proxy;
  const auto name = Name::parse(url->host_address());
  if (!name || parse_number(split(name->text(), '.').back())) {
    throw Error("its host is neither a name nor an address; {}", kProxyExample);
  }
  proxy.name = is_localhost(*name) ? *Name::parse("localhost") : *name;
  return proxy;
}

std::string basic_credentials(std::string_view login) {
  const size_t colon = std::min(login.find(':'), login.size());
  const auto user = percent_decode(login.substr(0, colon));
  const auto password = percent_decode(login.substr(std::min(colon + 1, login.size())));
  if (!user || !password) throw Error("its login has a % that starts no escape; write that as %25");
  if (user->find(':') != std::string::npos)
    throw Error("its user name has a colon, which Basic authentication forbids");
  return absl::Base64Escape(*user + ":" + *password);
}

bool is_loopback_target(const Target& target) {
  if (target.kind != Target::Kind::kAddresses) return is_localhost(target.name);
  return Prefix::parse("127.0.0.0/8").contains(target.prefix) || Prefix::parse("::1") == target.prefix;
}

}  // namespace

WebProxy parse_proxy_url(std::string_view text) {
  if (text.size() > bound::kProxyUrlBytes) throw Error("it is longer than {} bytes", bound::kProxyUrlBytes);
  const ProxyUrl url = cut_proxy_url(text);
  if (url.scheme.starts_with("socks")) throw Error("it is a SOCKS proxy; give an http:// or https:// one");
  if (url.scheme.starts_with("pac") || url.scheme == "file") {
    throw Error("it is a PAC file; give the HOST:PORT that follows PROXY in that file");
  }
  if (url.scheme != "http" && url.scheme != "https") throw Error("its scheme is not http or https; {}", kProxyExample);
  const bool tls = url.scheme == "https";
  WebProxy proxy = proxy_at(url.place, tls ? 443 : 80);
  proxy.tls = tls;
  if (!url.login.empty()) proxy.credentials = basic_credentials(url.login);
  return proxy;
}

std::optional<WebProxy> place_of_proxy(std::string_view text) try {
  if (is_one_of("false true null none", lower(text))) return std::nullopt;
  const ProxyUrl url = cut_proxy_url(text);
  return proxy_at(url.place, url.scheme.starts_with("socks") ? 1080 : url.scheme == "https" ? 443 : 80);
} catch (const Error&) {
  return std::nullopt;
}

NoProxyList read_no_proxy_list(std::string_view text) {
  NoProxyList list;
  for (const auto piece : absl::StrSplit(std::string(text), absl::ByAnyChar(",; \t\r\n"), absl::SkipEmpty())) {
    const std::string entry(piece);
    list.has_star |= entry == "*";
    if (entry == "*" || entry == "<local>") continue;
    try {
      Target target = parse_target(entry.substr(entry.starts_with('.') ? 1 : 0), Ports::all());
      if (is_loopback_target(target)) continue;
      list.targets.push_back(target);
      if (target.kind != Target::Kind::kName) continue;
      target.kind = Target::Kind::kWildcard;
      list.targets.push_back(target);
    } catch (const Error&) {
      list.unread.push_back(entry);
    }
  }
  return list;
}

std::vector<Target> parse_no_proxy(std::string_view text) try {
  return {parse_target(text, Ports::all())};
} catch (const Error&) {
  NoProxyList list = read_no_proxy_list(text);
  if (!list.unread.empty()) {
    throw Error(R"("{}" names no hosts; write a name, *.name, or a range like 10.20.0.0/16, with :PORTS or without)",
                printable(cut_proxy_url(list.unread.front()).place));
  }
  if (!list.has_star) return list.targets;
  return {{.kind = Target::Kind::kAnyName, .ports = Ports::all()},
          parse_target("0.0.0.0/0", Ports::all()),
          parse_target("::/0", Ports::all())};
}

bool is_proxy_variable(std::string_view name) {
  return is_one_of(
      "*http_proxy *https_proxy all_proxy ftp_proxy ftps_proxy ws_proxy wss_proxy socks_proxy socks5_proxy rsync_proxy "
      "grpc_proxy no_grpc_proxy auto_proxy no_proxy *_no_proxy npm_config_*proxy pnpm_config_*proxy yarn_*proxy "
      "pip_proxy global_agent_* node_use_env_proxy cloudsdk_proxy_* conda_proxy_servers cargo_http_proxy_* "
      "http_proxy_* https_proxy_* git_http_proxy_authmethod",
      lower(name));
}

bool holds_proxy_url(std::string_view name) {
  return is_proxy_variable(name) && is_one_of("*proxy", lower(name)) &&
         !is_one_of("*no_*proxy *noproxy auto_proxy *use_env_proxy", lower(name));
}

std::vector<NamedProxy> proxies_named_in(const std::map<std::string, std::string>& variables) {
  std::vector<std::string> names{"https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY", "http_proxy", "HTTP_PROXY"};
  std::ranges::copy_if(variables | std::views::keys, std::back_inserter(names), holds_proxy_url);
  std::vector<NamedProxy> found;
  for (const std::string& name : names) {
    const std::optional<WebProxy> proxy = variables.contains(name) ? place_of_proxy(variables.at(name)) : std::nullopt;
    if (!proxy) continue;
    const auto is_it = [&](const NamedProxy& other) { return other.proxy.text() == proxy->text(); };
    if (std::ranges::none_of(found, is_it))
      found.push_back({name, *proxy, !cut_proxy_url(variables.at(name)).scheme.starts_with("socks")});
  }
  std::ranges::stable_sort(found, std::greater(), &NamedProxy::usable);
  return found;
}

}  // namespace ng
