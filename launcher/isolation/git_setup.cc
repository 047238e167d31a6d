#include "launcher/isolation/git_setup.h"

#include "common/error.h"
#include "io/file.h"
#include "sandbox/mounts.h"

namespace ng {

void add_git_logins(const std::vector<GitHost>& hosts, const std::string& directory, SandboxSpec& spec) {
  if (hosts.empty()) return;
  Checkout checkout;
  try {
    checkout = read_checkout(directory);
  } catch (const Error& error) {
    say(fmt::format("only remotes of the form git@HOST:PATH will be reached over HTTPS, since {}", error.what()));
  }
  const GitLogins logins = git_logins(hosts, checkout, [&](const std::string& name) { return spec.variable(name); });
  const auto set = [&](const std::string& name, const std::string& value) {
    std::erase_if(spec.environment, [&](const std::string& entry) { return entry.starts_with(name + "="); });
    spec.environment.push_back(name + "=" + value);
  };
  // This variable is how `git -c` reaches git's own children. It is read last, so it holds even for an agent that
  // empties credential.helper for its commands.
  const std::string file = generated_path("git/logins");
  const std::string given = spec.variable("GIT_CONFIG_PARAMETERS");
  spec.files.push_back({file, logins.git});
  set("GIT_CONFIG_PARAMETERS", fmt::format("'include.path={}'{}{}", file, given.empty() ? "" : " ", given));

  if (logins.gh.empty() || !spec.variable("GH_CONFIG_DIR").empty()) return;
  const std::string folder = generated_path("gh");
  spec.files.push_back({folder + "/hosts.yml", logins.gh});
  spec.files.push_back({folder + "/config.yml", "version: \"1\"\n"});  // or gh would try to rewrite the other
  set("GH_CONFIG_DIR", folder);
  set("GH_NO_UPDATE_NOTIFIER", "1");
}

}  // namespace ng
