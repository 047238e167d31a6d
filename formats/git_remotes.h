#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/git_config.h"

// Where a checkout fetches from and pushes to. Nothing here runs git.
namespace ng {

struct RemoteUrl {
  std::string written;  // as git's files have it, without a login
  std::string host;     // that serves it over HTTPS, with a port other than 443. Empty if it is not on the network
  std::string path;     // "acme/app.git"

  std::string https() const { return "https://" + host + "/" + path; }
};

struct Remote {
  std::string name;
  RemoteUrl fetch;
  RemoteUrl push;
};

struct Checkout {
  std::string top;              // empty if there is no repository
  std::vector<Remote> remotes;  // first the one that a new branch is pushed to
  std::vector<RemoteUrl> submodules;
  bool is_cut = false;  // there are more than bound::kGitRemotes of those
};

// Reads a URL as git and ssh would: through the `insteadOf` among the settings, and the aliases of an ssh_config.
RemoteUrl read_remote_url(const std::string& written, const std::vector<GitSetting>& settings,
                          std::string_view ssh_config, bool for_push = false);

// The one that holds the directory. Throws Error if its configuration cannot be read.
Checkout read_checkout(const std::string& directory);

}  // namespace ng
