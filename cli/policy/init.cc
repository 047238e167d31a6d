#include <filesystem>

#include "cli/policy/commands.h"
#include "cli/policy/output.h"
#include "cli/policy/table.h"
#include "common/error.h"
#include "formats/forge.h"
#include "formats/install_command.h"
#include "formats/profile.h"
#include "formats/project.h"
#include "formats/spelling.h"
#include "io/file.h"

namespace ng {
namespace {

class InitCommand : public Command {
 public:
  Usage usage() override {
    return {
        "init",
        "Write a first policy from a project's manifests and your registries",
        "namegate init --output namegate.toml",
        {{"DIRECTORY", &directory_, "", "The project (default: the current directory)"},
         {"--output", &output_, "FILE", "A new file, or - for standard output (default: namegate.toml in DIRECTORY)"},
         {"--preset", &presets_, "NAME", "Also this preset, with the registry that you have configured"},
         {"--agent", &agent_, "NAME", "Also what this coding agent needs to push branches and open pull requests"},
         {"--json", &json_, "", "Print what was found as JSON"}}};
  }

  int run() override {
    if (json_ && output_ == "-") throw Error("--json and --output - both need standard output; give one");
    if (output_.empty()) output_ = directory_ == "." ? "namegate.toml" : directory_ + "/namegate.toml";
    if (is_profile_path()) {
      read_profile(read_file(agent_, bound::kProfileBytes), agent_);
    } else if (!agent_.empty()) {
      built_in_profile(agent_);
    }
    Survey survey = survey_project(directory_, presets_);
    const Checkout checkout = agent_.empty() ? Checkout() : read_checkout(directory_);
    if (!agent_.empty()) add_forge_rules(checkout, own_github_hosts(), survey);
    create_file(output_, survey.policy());
    Table found{"Allowed", {"entry", "why"}};
    for (const auto* items : {&survey.presets, &survey.allow, &survey.git_entries}) {
      for (const Item& item : *items) found.rows.push_back({item.value, item.comment});
    }
    for (const auto& [target, requests] : survey.downloads)
      found.rows.push_back({target.value + " " + requests[0].substr(requests[0].find('/')), target.comment});
    const std::string policy = output_ == "-" ? "namegate.toml" : output_;
    std::vector<std::string> commands;
    for (const auto& [path, install] : survey.locks)
      commands.push_back(locked_command(policy, directory_ + "/" + path, install));
    if (!agent_.empty()) commands.push_back(agent_command(survey, checkout, policy));
    if (json_) {
      print_out(
          fmt::format("{{\"output\": {}, \"allowed\": {}, \"from_repository\": {}, \"notes\": {}, \"commands\": {}}}\n",
                      Cell(output_).json, found.json(), Cell(survey.from_repository).json, Cell(survey.notes).json,
                      Cell(commands).json));
      return 0;
    }
    std::string said = found.rows.empty() ? "No registry was found, so the policy allows nothing yet.\n" : found.text();
    for (const std::string& note : survey.notes) said += fmt::format("Note: {}\n", readable(note));
    if (!survey.from_repository.empty())
      said += "Files inside the repository chose these hosts. Check that you trust them:\n";
    for (const std::string& host : survey.from_repository) said += fmt::format("  {}\n", readable(host));
    if (commands.empty()) commands = {fmt::format("namegate run --policy {} --isolate -- COMMAND", shell_word(policy))};
    said +=
        fmt::format("{} {}. Next:\n  {}\n", output_ == "-" ? "Save this as" : "Wrote", policy, join(commands, "\n  "));
    fmt::print(stderr, "{}{}", said, token_advice(survey));
    return 0;
  }

 private:
  std::string agent_command(const Survey& survey, const Checkout& checkout, const std::string& policy) const {
    const bool is_here = real_path(directory_) == real_path(".");
    const auto from_project = [&](const std::string& path) {
      std::error_code ignored;
      return shell_word(is_here || path.starts_with('/')
                            ? path
                            : std::filesystem::relative("./" + path, directory_, ignored).string());
    };
    std::string profile = is_profile_path() ? from_project(agent_) : shell_word(agent_);
    if (is_profile_path() && profile.find('/') == std::string::npos) profile.insert(0, "./");
    std::string command = fmt::format("namegate agent {} --policy {}", profile, from_project(policy));
    if (!checkout.top.empty() && checkout.top != real_path(directory_))
      command += " --write " + shell_word(checkout.top);
    if (!survey.token_command.empty())
      command = fmt::format("{0}=${{{0}:-$({1})}} {2}", survey.token, survey.token_command, command);
    if (is_here) return command;
    return fmt::format("(cd {} && {})", shell_word(directory_.starts_with('-') ? "./" + directory_ : directory_),
                       command);
  }

  bool is_profile_path() const { return agent_.find('/') != std::string::npos || agent_.ends_with(".toml"); }

  static std::string token_advice(const Survey& survey) {
    if (survey.token.empty()) return "";
    const std::string branches = "The agent can push only branches named agent/*.\n";
    if (survey.token_command.empty())
      return fmt::format("First export {}, a token that can write to {}. It stays outside the sandbox.\n{}",
                         survey.token, survey.pushed, branches);
    return fmt::format(
        "The token is ${0}, or else gh's login, and stays outside the sandbox. Queries and comments reach all that it\n"
        "does, so prefer a fine-grained one for {1}, with write access to contents and pull requests.\n{2}",
        survey.token, survey.pushed, branches);
  }

  std::string directory_ = ".";
  std::string output_;
  std::string agent_;
  std::vector<std::string> presets_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> init_command() { return std::make_unique<InitCommand>(); }

}  // namespace ng
