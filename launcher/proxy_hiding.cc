#include "launcher/proxy_hiding.h"

#include <absl/strings/ascii.h>

#include <algorithm>

#include "common/limits.h"
#include "common/text.h"
#include "formats/proxy_settings.h"
#include "formats/proxy_syntax.h"
#include "io/file.h"
#include "io/path.h"
#include "launcher/proxying.h"
#include "proxy/secrets/encoding.h"
#include "proxy/secrets/held.h"
#include "sandbox/root.h"

namespace ng {
namespace {

bool names_place(const std::string& text, const WebProxy& proxy) {
  const std::string place = proxy.text();
  const size_t at = text.find(place);
  return at != std::string::npos && !absl::ascii_isdigit(text[at + place.size()]);
}

// A short password is part of many an honest value, so that one counts only alone or after the user's name.
HoldsLogin login_finder(const WebProxy& proxy) {
  const std::string login = from_base64(proxy.credentials).value_or("");
  if (login.empty()) return [](const std::string&) { return false; };
  const size_t colon = login.find(':');
  const std::string secret = colon + 1 == login.size() ? login.substr(0, colon) : login.substr(colon + 1);
  const auto held =
      std::make_shared<HeldSecret>(SecretValue{.value = secret.size() < bound::kShortestSecret ? login : secret});
  return [=](const std::string& text) {
    return text == secret || from_percent(text).find(login) != std::string::npos ||
           text.find(proxy.credentials) != std::string::npos || held->appears_in(text);
  };
}

}  // namespace

std::string without_java_proxies(std::string_view text) {
  std::string rest;
  for (size_t start = 0; (start = text.find("-D")) != std::string_view::npos;) {
    const std::string_view head = text.substr(start, bound::kJavaProxyNameBytes);
    const bool is_proxy = is_one_of("-dhttp.proxy* -dhttps.proxy* -dftp.proxy* -dsocksproxy* -d*.nonproxyhosts=*",
                                    lower(head.substr(0, head.find_first_of(" \t\r\n"))));
    size_t end = start + 2;
    for (bool quoted = false; is_proxy && end < text.size() && (quoted || !absl::ascii_isspace(text[end])); ++end)
      quoted ^= text[end] == '"';
    rest += text.substr(0, is_proxy ? start : end);
    text.remove_prefix(end);
  }
  return rest.append(text);
}

std::vector<std::string> hide_proxy_variables(Variables& variables, const HostOptions& options,
                                              const Proxying& proxying) {
  if (!proxying.upstream) return {};
  variables.erase(upstream_proxy_variable(options));
  std::erase_if(variables, [](const auto& variable) { return is_proxy_variable(variable.first); });
  const auto holds_login = login_finder(*proxying.upstream);
  std::vector<std::string> others;
  for (auto& [name, value] : variables) {
    value = without_java_proxies(value);
    if (holds_login(value) || names_place(value, *proxying.upstream)) others.push_back(name);
  }
  for (const std::string& name : others) {
    // git gives up if one of these is missing, and takes an empty proxy for none.
    name.starts_with("GIT_CONFIG_VALUE_") ? variables[name].clear() : void(variables.erase(name));
  }
  return others;
}

std::vector<std::string> hide_proxy_settings(SandboxSpec& spec, const Variables& own, const Proxying& proxying) {
  if (!proxying.upstream) return {};
  const Root root(spec.places);
  std::vector<std::string> covered;
  for (ProxyFile& file : files_with_proxies(own, login_finder(*proxying.upstream))) {
    const std::string real = real_path(file.path);
    const auto names_it = [&](const std::string& path) {
      const std::string exposed = real_path(path);
      return exposed == real || (spec.places.empty() && !exposed.empty() && is_within(real, exposed));
    };
    if (!root.shows(real) || std::ranges::count(spec.files, real, &SandboxSpec::File::path) > 0 ||
        std::ranges::any_of(spec.expose, names_it))
      continue;
    spec.files.push_back({real, std::move(file.settings.rest)});
    covered.push_back(file.path);
  }
  return covered;
}

}  // namespace ng
