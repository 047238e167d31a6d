#include "formats/forge.h"

#include <algorithm>
#include <map>

#include "common/error.h"
#include "common/limits.h"
#include "common/text.h"
#include "formats/document.h"
#include "formats/install_command.h"
#include "formats/syntax.h"
#include "formats/text_file.h"
#include "io/file.h"
#include "io/path.h"
#include "policies/matcher.h"

namespace ng {
namespace {

constexpr std::string_view kAgentRefs = "refs/heads/agent/**";

struct Forge {
  std::string api;  // its host, if it is GitHub
  std::string rest;
  std::string graphql;
  std::string secret;
};

Forge forge_at(const std::string& host, const std::vector<std::string>& github_hosts) {
  if (is_one_of("github.com *.ghe.com", host)) return {"api." + host, "", "/graphql", "GH_TOKEN"};
  if (is_one_of("github.* ghe.*", host) || std::ranges::count(github_hosts, host) != 0)
    return {host, "/api/v3", "/api/graphql", "GH_ENTERPRISE_TOKEN"};
  return {.secret = is_one_of("gitlab.*", host) ? "GITLAB_TOKEN" : "GIT_TOKEN"};
}

// As a policy has them.
struct HostedRepository {
  std::string target;
  std::string name;
};

HostedRepository hosted(const RemoteUrl& url) {
  if (url.host.empty()) throw Error("it is not on the network");
  const Target target = parse_target("https://" + url.host);
  if (target.kind != Target::Kind::kName || is_localhost(target.name))
    throw Error("git's rules need one host's name, and {} is none", target.host_text());
  if (url.path.find('*') != std::string::npos || printable(url.path, bound::kGitNameBytes) != url.path ||
      url.path.find(' ') != std::string::npos)
    throw Error("its path is a pattern or not plain ASCII");
  return {target.text(), parse_repository(url.path).text};
}

void add_once(std::vector<Item>& items, Item item) {
  if (std::ranges::count(items, item.value, &Item::value) == 0) items.push_back(std::move(item));
}

class ForgeRules {
 public:
  explicit ForgeRules(Survey& survey) : survey_(survey) {}

  void add(const Checkout& checkout, const std::vector<std::string>& github_hosts) {
    std::optional<HostedRepository> own;
    for (const Remote& remote : checkout.remotes) {
      const std::string what = "the remote " + printable(remote.name, 64);
      if (const auto repository = add_fetch(remote.fetch, what)) remotes_.push_back(*repository);
      if (&remote == &checkout.remotes.front()) own = add_fetch(remote.push, what);
    }
    for (const RemoteUrl& url : checkout.submodules) {
      const auto repository = add_fetch(url, "a submodule, IN THE REPOSITORY");
      if (repository) survey_.from_repository.push_back(repository->target + "/" + repository->name + " (.gitmodules)");
    }
    add_dependencies();
    if (checkout.is_cut) note(fmt::format("only the first {} remotes and submodules were read", bound::kGitRemotes));
    if (!own) {
      note(fmt::format("{}, so the agent can commit but not push; add `git_push` once there is one",
                       checkout.top.empty() ? "this is no git repository" : "there is no remote to push to"));
      return write_git("", "");
    }
    write_git(own->target, own->name);
    const std::string& host = checkout.remotes.front().push.host;
    const Forge forge = forge_at(host, github_hosts);
    std::vector<Item> secret_hosts{{own->target}};
    if (forge.api.empty()) {
      note(fmt::format("{} is not known as GitHub, so only git may reach it; if it is, run init with GH_HOST={}",
                       own->target, shell_word(host)));
    } else {
      add_once(secret_hosts, {write_api(forge, *own)});
      survey_.token_command = "gh auth token --hostname " + shell_word(host);
    }
    survey_.token = forge.secret;
    survey_.pushed = own->name;
    survey_.git_rules +=
        fmt::format("\n# The sandbox has a placeholder, which git{} with.\n[secret.{}]\n{}",
                    forge.api.empty() ? " logs in" : " and gh log in", forge.secret, toml_list("hosts", secret_hosts));
  }

 private:
  void note(const std::string& text) {
    if (std::ranges::count(survey_.notes, text) == 0) survey_.notes.push_back(text);
  }

  std::optional<HostedRepository> add_fetch(const RemoteUrl& url, const std::string& what) try {
    HostedRepository repository = hosted(url);
    add_once(fetches_[repository.target], {repository.name, what});
    return repository;
  } catch (const Error& error) {
    note(fmt::format("{} was left out: {}", what.substr(0, what.find(',')), error.what()));
    return std::nullopt;
  }

  // On a host that has `git_fetch`, `requests` allow no fetch.
  void add_dependencies() {
    constexpr std::string_view kFetch = "/git-upload-pack";
    for (auto& [target, requests] : survey_.downloads) {
      const auto host = fetches_.find(target.value);
      if (host == fetches_.end() || !requests.back().ends_with(kFetch)) continue;
      const std::string path = requests.back().substr(requests.back().find('/'));
      try {
        add_once(host->second, {parse_repository(path.substr(0, path.size() - kFetch.size())).text, target.comment});
      } catch (const Error& error) {
        note(fmt::format("a dependency was left out: {}", error.what()));
      }
      requests.resize(1);  // its archives
    }
    if (const auto github = fetches_.find("github.com:443"); github != fetches_.end()) {
      const auto preset = std::ranges::find(survey_.presets, "github-git", &Item::value);
      if (preset != survey_.presets.end()) add_once(github->second, {"*/*", "for the preset github-git"});
    }
  }

  void write_git(const std::string& push_target, const std::string& pushed) {
    for (const auto& [target, repositories] : fetches_) {
      survey_.git_rules +=
          fmt::format("\n[[rule]]\nallow = [{}]\n{}", toml_string(target), toml_list("git_fetch", repositories));
      for (const Item& each : repositories) list(target, "git_fetch " + each.value, each.comment);
      if (target != push_target) continue;
      const std::string entry = fmt::format("{}:{}", pushed, kAgentRefs);
      survey_.git_rules +=
          "# These may be force-pushed, and a workflow that is pushed to them runs outside the sandbox.\n" +
          toml_list("git_push", {{entry}});
      list(target, "git_push " + entry, "the agent's branches");
    }
  }

  // Returns the API's target.
  std::string write_api(const Forge& forge, const HostedRepository& own) {
    std::string target = parse_target("https://" + forge.api).text();
    std::vector<Item> requests{{"POST " + forge.graphql}, {"GET " + forge.rest + "/", "gh auth status"}};
    for (const char* path : {"/user", "/meta"}) requests.push_back({"GET " + forge.rest + path});
    remotes_.push_back(own);
    for (const HostedRepository& each : remotes_) {
      if (each.target != own.target) continue;
      const std::string root = fmt::format("{}/repos/{}", forge.rest, each.name);
      for (const std::string& request : {"GET " + root + "/**", "POST " + root + "/pulls"})
        add_once(requests, {request});
    }
    survey_.git_rules += fmt::format(
        "\n[[rule]]\nallow = [{}]\n{}"
        "# Queries pass too. Only the token's scope ties them, and these, to a repository.\n{}",
        toml_string(target), toml_list("requests", requests),
        toml_list("graphql_mutations", {{"createPullRequest", "gh pr create"}, {"addComment", "gh pr comment"}}));
    list(target, "requests, graphql_mutations", "reads, pull requests and comments");
    return target;
  }

  void list(const std::string& target, const std::string& entry, const std::string& why) {
    survey_.git_entries.push_back({target + " " + entry, why});
  }

  Survey& survey_;
  std::map<std::string, std::vector<Item>> fetches_;  // by target
  std::vector<HostedRepository> remotes_;
};

}  // namespace

void add_forge_rules(const Checkout& checkout, const std::vector<std::string>& github_hosts, Survey& survey) {
  ForgeRules(survey).add(checkout, github_hosts);
}

std::vector<std::string> own_github_hosts() {
  std::vector<std::string> hosts{lower(own_variable("GH_HOST"))};
  std::string folder = own_variable("GH_CONFIG_DIR");
  if (const std::string all = own_variable("XDG_CONFIG_HOME"); folder.empty())
    folder = (all.empty() ? own_variable("HOME") + "/.config" : all) + "/gh";
  const std::string path = folder + "/hosts.yml";
  if (!is_regular_file(path)) return hosts;
  try {
    const Node documents = parse_yaml(decode_mixed_text(read_file(path, bound::kSettingsBytes)), path);
    for (const Node& document : documents.children) {
      for (const Node& host : document.children) hosts.push_back(lower(host.key));
    }
  } catch (const Error&) {  // its message could quote a token
    say(fmt::format("{} cannot be read; for GitHub Enterprise, run init with GH_HOST=HOST", printable(path)));
  }
  return hosts;
}

}  // namespace ng
