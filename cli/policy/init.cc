#include "cli/policy/commands.h"
#include "cli/policy/output.h"
#include "cli/policy/table.h"
#include "common/error.h"
#include "formats/install_command.h"
#include "formats/project.h"
#include "formats/spelling.h"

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
         {"--json", &json_, "", "Print what was found as JSON"}}};
  }

  int run() override {
    if (json_ && output_ == "-") throw Error("--json and --output - both need standard output; give one");
    if (output_.empty()) output_ = directory_ == "." ? "namegate.toml" : directory_ + "/namegate.toml";
    const Survey survey = survey_project(directory_, presets_);
    create_file(output_, survey.policy());
    Table found{"Allowed", {"entry", "why"}};
    for (const auto* items : {&survey.presets, &survey.allow}) {
      for (const Item& item : *items) found.rows.push_back({item.value, item.comment});
    }
    for (const auto& [target, requests] : survey.downloads)
      found.rows.push_back({target.value + " " + requests[0].substr(requests[0].find('/')), target.comment});
    const std::string policy = output_ == "-" ? "namegate.toml" : output_;
    std::vector<std::string> commands;
    for (const auto& [path, install] : survey.locks)
      commands.push_back(locked_command(policy, directory_ + "/" + path, install));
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
    fmt::print(stderr, "{}", said);
    return 0;
  }

 private:
  std::string directory_ = ".";
  std::string output_;
  std::vector<std::string> presets_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> init_command() { return std::make_unique<InitCommand>(); }

}  // namespace ng
