// `agent` is `run --isolate`, with a profile filling in the rest. No agent's name belongs in here.

#include "cli/agent/agent.h"

#include <climits>

#include "cli/run.h"
#include "common/error.h"
#include "common/text.h"
#include "formats/profile.h"
#include "formats/spelling.h"
#include "io/file.h"
#include "io/path.h"
#include "launcher/agent/state_folder.h"
#include "launcher/provision.h"
#include "sandbox/confine.h"

namespace ng {
namespace {

// With ~ or $NAME at its start filled in. Empty if that variable is not set.
std::string users_path(const std::string& path) {
  if (path.starts_with('/')) return path;
  const size_t end = std::min(path.find('/'), path.size());
  const std::string start = own_variable(path[0] == '~' ? "HOME" : path.substr(1, end - 1));
  return start.empty() ? "" : start + path.substr(end);
}

void find_logins(Profile& profile) {
  for (Credential& credential : profile.credentials) {
    for (const std::string& path : credential.login_paths) {
      if (credential.login->path.empty()) credential.login->path = users_path(path);
    }
  }
}

// Whether a flag's values have NAME or NAME=...
bool sets_name(const std::vector<std::string>& values, const std::string& name) {
  return std::ranges::any_of(values,
                             [&](std::string_view each) { return trim(each.substr(0, each.find('='))) == name; });
}

const Credential& choose_credential(const Profile& profile, const RunOptions& options) {
  const auto is_named = [&](const Credential& each) {
    return !each.login && sets_name(options.host.secret_from, each.secret);
  };
  // A key that --secret-from gives is meant for the agent, unless the user's own policy has a use for it.
  for (const Credential& each : profile.credentials) {
    if (!is_named(each)) continue;
    PolicySource source = options.source;
    source.privates.clear();  // they may be for the agent's hosts
    if (std::ranges::count(read_policy(source).secrets, each.secret, &Secret::name) == 0) return each;
  }
  const auto first = std::ranges::find_if(profile.credentials, [&](const Credential& each) {
    return each.login ? is_logged_in(*each.login) : is_named(each) || !trim(own_variable(each.secret)).empty();
  });
  if (first == profile.credentials.end()) {
    std::vector<std::string> places;
    for (const Credential& each : profile.credentials) {
      const std::string place = each.login ? printable(each.login->path, PATH_MAX) : "$" + each.secret;
      if (!place.empty() && std::ranges::count(places, place) == 0) places.push_back(place);
    }
    throw Error("found no key or login for {} in {}; {}", printable(profile.command), join(places),
                profile.login_advice.empty() ? "provide one" : profile.login_advice);
  }
  return *first;
}

class Agent final : public Command {
 public:
  Usage usage() override {
    std::vector<Option> options = run_->usage().options;
    std::erase_if(options, [](const Option& each) { return is_one_of("COMMAND --isolate --tap", each.name); });
    for (Option& option : options) {
      if (option.name == "--policy") option.help = "A policy for what the agent may reach besides its own service";
      if (option.name == "--write") option.help = "Let the agent write to this path too";
      if (option.name == "--env") option.help = "Pass this variable too; NAME=VALUE sets it";
      if (option.name == "--expose") option.help = "Show this path, read-only, or socket too";
    }
    options.insert(
        options.begin(),
        {{"NAME", &name_, "", join(profile_names()) + ", or the path of a profile", true},
         {"ARGUMENTS", &arguments_, "", "For the agent"},
         {"--print-profile", &print_profile_, "", "Print the profile, to read or to copy, and run nothing"},
         {"--print-state", &print_state_, "", "Print the agent's state folder for this project, and run nothing"}});
    return {"agent", "Run a coding agent, isolated, with its key or login kept outside",
            fmt::format("namegate agent {} --preset pypi", profile_names().front()), std::move(options), kRunFailed};
  }

  int run() override {
    // A bare name never means a file, which whoever wrote the project could have put there.
    const bool is_file = name_.find('/') != std::string::npos || name_.ends_with(".toml");
    const std::string text = is_file ? read_file(name_, bound::kProfileBytes) : std::string(built_in_profile(name_));
    profile_ = read_profile(text, is_file ? name_ : "profile " + name_);
    if (print_profile_) return write_all(STDOUT_FILENO, text) ? 0 : kRunFailed;
    if (is_file && is_regular_file(name_)) options_.read_only.push_back(name_);
    if (is_file) name_ = is_regular_file(name_) ? real_path(name_) : path_from("/", name_);
    if (print_state_) {
      if (!options_.user.empty()) become_user(options_.user);
      return write_all(STDOUT_FILENO, StateFolder(name_, real_path(".")).path() + "\n") ? 0 : kRunFailed;
    }
    options_.isolate = true;
    options_.watchable = true;
    options_.command = {profile_.command};
    options_.complete = [this] { complete(); };
    options_.prepare = [this](Provision& provision) { prepare(provision); };
    return run_->run();
  }

 private:
  void complete() {
    for (const std::string& name : profile_.conflicts) {
      if (const std::string value = lower(own_variable(name)); value.empty() || value == "0" || value == "false")
        continue;
      throw Error(
          "{0} is set, and the profile would send your key and prompts to the usual service instead; unset {0}, or "
          "copy the profile with --print-profile and change its hosts",
          name);
    }
    find_logins(profile_);
    credential_ = &choose_credential(profile_, options_);
    options_.source.profile = std::make_shared<ProfileRules>(credential_->rules);
    options_.login = credential_->login;

    const StateFolder& state = state_.emplace(name_, real_path("."));
    options_.state = state.path();
    options_.placeholders = state.placeholders();
    options_.hide.push_back(state.root());  // in case the project or a flag shows a folder around it
    if (is_regular_file("namegate.toml")) options_.read_only.emplace_back("namegate.toml");  // for a later run
    for (const Credential& each : profile_.credentials) {
      if (each.login && is_regular_file(each.login->path)) options_.login_files.push_back(each.login->path);
    }
    for (const std::string& path : profile_.expose) {
      if (const std::string found = users_path(path); type_of(found) != 0) options_.expose.push_back(found);
    }
    options_.env.insert(options_.env.begin(), profile_.pass.begin(), profile_.pass.end());
  }

  void prepare(Provision& provision) {
    const Substitutes plain{state_->path(), provision.placeholder(credential_->secret)};
    const std::string quoted = json_string(plain.state);
    const Substitutes in_json{quoted.substr(1, quoted.size() - 2), plain.placeholder};
    std::map<std::string, std::vector<std::string>> patches;
    for (const SeededFile& file : credential_->files) patches[file.path].push_back(substituted(file.patch, in_json));
    if (!credential_->login_inside.empty()) patches[credential_->login_inside].push_back(provision.login_file());
    for (const auto& [path, each] : patches) state_->seed(path, each);
    for (const auto& [name, value] : credential_->variables) {
      if (!sets_name(options_.env, name)) provision.set_variable(name, substituted(value, plain));
    }
    for (const std::string& word : credential_->arguments) options_.command.push_back(substituted(word, plain));
    std::ranges::copy(arguments_, std::back_inserter(options_.command));
  }

  RunOptions options_;
  std::unique_ptr<Command> run_ = run_command_with(options_);
  std::string name_;
  std::vector<std::string> arguments_;
  bool print_profile_ = false;
  bool print_state_ = false;

  Profile profile_;
  const Credential* credential_ = nullptr;
  std::optional<StateFolder> state_;
};

}  // namespace

std::unique_ptr<Command> agent_command() { return std::make_unique<Agent>(); }

}  // namespace ng
