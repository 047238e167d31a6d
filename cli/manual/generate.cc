#include "cli/manual/generate.h"

#include <map>

#include "cli/manual/completion.h"
#include "cli/manual/pages.h"
#include "cli/policy/output.h"
#include "common/error.h"
#include "common/text.h"
#include "formats/spelling.h"

namespace ng {
namespace {

class Generate final : public Command {
 public:
  Usage usage() override {
    return {"generate",
            "Write shell completions, man pages or the reference of commands",
            "namegate generate bash > ~/.local/share/bash-completion/completions/namegate",
            {{"FORMAT", &format_, "", "bash, zsh, fish, man or markdown", true},
             {"--output", &folder_, "DIR", "For man: put namegate(1) and a page for each command in this folder"}}};
  }

  int run() override {
    const std::map<std::string, std::string (*)(const std::vector<Usage>&)> formats{{"bash", bash_completion},
                                                                                    {"zsh", zsh_completion},
                                                                                    {"fish", fish_completion},
                                                                                    {"man", man_overview},
                                                                                    {"markdown", markdown_page}};
    if (!formats.contains(format_)) {
      std::vector<std::string> known;
      std::ranges::transform(formats, std::back_inserter(known), [](const auto& each) { return each.first; });
      throw Error("\"{}\" is not a format; {}", printable(format_), suggestion(format_, known));
    }
    if (!folder_.empty() && format_ != "man")
      throw Error("--output is for man pages; redirect standard output instead");
    const Commands commands = all_commands();
    std::vector<Usage> usages;
    std::ranges::transform(commands, std::back_inserter(usages), &Command::usage);
    create_file(folder_.empty() ? "-" : folder_ + "/namegate.1", formats.at(format_)(usages));
    if (folder_.empty()) return 0;
    for (const Usage& each : usages) create_file(fmt::format("{}/namegate-{}.1", folder_, each.name), man_page(each));
    return 0;
  }

 private:
  std::string format_;
  std::string folder_;
};

}  // namespace

std::unique_ptr<Command> generate_command() { return std::make_unique<Generate>(); }

}  // namespace ng
