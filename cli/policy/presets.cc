#include "cli/policy/commands.h"
#include "cli/policy/output.h"
#include "cli/policy/table.h"
#include "common/error.h"
#include "formats/preset.h"
#include "formats/spelling.h"
#include "formats/syntax.h"

namespace ng {
namespace {

class PresetsCommand : public Command {
 public:
  Usage usage() override {
    return {"presets",
            "List the built-in presets, or show what one allows",
            "namegate presets npm=https://mirror.example.com/npm/",
            {{"NAME", &use_, "", "A preset, perhaps with =MIRROR"}, {"--json", &json_, "", "Print JSON"}}};
  }

  int run() override {
    print_out(use_.empty() ? list() : show());
    return 0;
  }

 private:
  std::string list() const {
    Table table{"Presets (`namegate presets NAME` shows hosts, requests and risks)", {"name", "mirror", "why"}};
    for (const std::string& name : preset_names()) {
      const Preset preset = find_preset(name);
      table.rows.push_back({name,
                            preset.rules.empty()             ? "required"
                            : preset.mirror_requests.empty() ? "no"
                                                             : "optional",
                            preset.why});
    }
    return json_ ? table.json() + "\n" : table.text();
  }

  std::string show() const {
    const Preset preset = find_preset(use_.substr(0, use_.find('=')));
    Table rules{.columns = {"allow", "requests"}};
    if (preset.rules.empty() && use_.find('=') == std::string::npos) {
      rules.rows.push_back({std::vector<std::string>(), preset.mirror_requests});
    } else {
      for (const Rule& rule : expand_preset(use_)) {
        std::vector<std::string> targets;
        std::vector<std::string> requests;
        for (const Target& target : rule.targets) targets.push_back(target.text());
        for (const RequestPattern& pattern : *rule.requests) requests.push_back(text_of(pattern));
        rules.rows.push_back({targets, requests});
      }
    }
    if (json_) {
      return fmt::format("{{\"name\": \"{}\", \"why\": {}, \"date\": \"{}\", \"risks\": {}, \"rules\": {}}}\n",
                         preset.name, Cell(preset.why).json, preset.date, Cell(preset.risks).json, rules.json());
    }
    std::string out = fmt::format("# {}: {} (as of {})\n", preset.name, preset.why, preset.date);
    for (const std::string& risk : preset.risks) out += fmt::format("# Risk: {}\n", risk);
    if (preset.rules.empty())
      out += fmt::format("# It has no built-in host: write {}=HOST, or run `namegate init`\n", preset.name);
    for (const auto& row : rules.rows)
      out += fmt::format("\n[[rule]]\nallow = {}\nrequests = {}\n", row[0].json, row[1].json);
    return out;
  }

  std::string use_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> presets_command() { return std::make_unique<PresetsCommand>(); }

}  // namespace ng
