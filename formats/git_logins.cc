#include "formats/git_logins.h"

#include <absl/strings/str_replace.h>
#include <fmt/format.h>

#include <algorithm>

#include "common/limits.h"
#include "common/text.h"
#include "policies/matcher.h"

namespace ng {
namespace {

bool is_for_git(const Rule& rule) { return rule.git_fetch || rule.git_push; }

GitHost git_host(const Matcher& matcher, const Name& name, Port port) {
  GitHost host{.host = port.number == 443 ? name.text() : fmt::format("{}:{}", name.text(), port.number),
               .has_ssh = matcher.judge(name, {22}).allowed()};
  for (const Secret* secret : matcher.secrets_for(name, port)) {
    const auto takes_it = [&](const std::optional<Name>& api) {
      return api && matcher.judge(*api, port).has(&Rule::graphql_mutations) &&
             std::ranges::count(matcher.secrets_for(*api, port), secret) != 0;
    };
    host.has_api = takes_it(name) || takes_it(Name::parse("api." + name.text()));
    if (host.secret.empty() || host.has_api) host.secret = secret->name;
    if (host.has_api) break;
  }
  return host;
}

void add_rewrites(const GitHost& host, const Checkout& checkout, std::vector<GitSetting>& settings) {
  const auto add = [&](const std::string& url, const char* key, const std::string& written) {
    settings.push_back({.section = "url", .subsection = url, .key = key, .value = written});
  };
  const std::string name = host.host.substr(0, host.host.find(':'));
  for (const char* form : {"git@HOST:", "ssh://git@HOST/", "git+ssh://git@HOST/", "git://HOST/"})
    add("https://" + host.host + "/", "insteadof", absl::StrReplaceAll(form, {{"HOST", name}}));
  // Whole URLs outrank the user's own rewrites, which often lead from HTTPS to ssh.
  const auto add_whole = [&](const RemoteUrl& url, const char* key) {
    if (url.host == host.host && printable(url.https(), bound::kGitNameBytes) == url.https())
      add(url.https(), key, url.written);
  };
  for (const Remote& remote : checkout.remotes) {
    add_whole(remote.fetch, "insteadof");
    add_whole(remote.push, remote.push.written == remote.fetch.written ? "pushinsteadof" : "insteadof");
  }
  for (const RemoteUrl& url : checkout.submodules) add_whole(url, "insteadof");
}

}  // namespace

std::vector<GitHost> git_hosts(const Policy& policy) {
  if (std::ranges::none_of(policy.rules, is_for_git)) return {};
  Policy always{.rules = policy.rules, .deny = policy.deny, .secrets = policy.secrets};
  for (Rule& rule : always.rules) rule.phases.clear();
  const Matcher matcher(std::move(always));
  std::vector<GitHost> hosts;
  const auto add = [&](const Target& target) {
    const Ports secure = target.ports - Ports(Port{80});
    if (target.kind != Target::Kind::kName || secure.empty() || hosts.size() == bound::kGitRemotes) return;
    const Port port = secure.contains({443}) ? Port{443} : Port{secure.ranges()[0].first};
    if (!matcher.judge(target.name, port).allowed()) return;
    GitHost host = git_host(matcher, target.name, port);
    if (std::ranges::count(hosts, host.host, &GitHost::host) == 0) hosts.push_back(std::move(host));
  };
  for (const Rule& rule : policy.rules) {
    if (is_for_git(rule)) std::ranges::for_each(rule.targets, add);
  }
  return hosts;
}

GitLogins git_logins(const std::vector<GitHost>& hosts, const Checkout& checkout,
                     const std::function<std::string(const std::string& secret)>& placeholder_of) {
  GitLogins logins;
  std::vector<GitSetting> settings;
  for (const GitHost& host : hosts) {
    if (!host.has_ssh) add_rewrites(host, checkout, settings);
    const std::string placeholder = host.secret.empty() ? "" : placeholder_of(host.secret);
    if (placeholder.empty()) continue;
    // Unlike a header, a helper is asked again when a redirect leads to another host. The empty one drops all others.
    const std::string user = host.host == "bitbucket.org" ? "x-token-auth" : "x-access-token";
    const std::string helper =
        fmt::format("!f() {{ echo 'password={}'; }}; f", absl::StrReplaceAll(placeholder, {{"'", "'\\''"}}));
    for (const auto& [key, value] : {std::pair("username", user), {"helper", ""}, {"helper", helper}})
      settings.push_back({.section = "credential", .subsection = "https://" + host.host, .key = key, .value = value});
    if (host.has_api)
      logins.gh += fmt::format("{}:\n  oauth_token: {}\n", json_string(host.host), json_string(placeholder));
  }
  logins.git = edit_git_config("", {}, settings).value_or("");
  return logins;
}

}  // namespace ng
