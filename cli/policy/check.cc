#include "cli/policy/commands.h"
#include "cli/policy/output.h"
#include "cli/policy/table.h"
#include "common/error.h"
#include "formats/policy_file.h"
#include "formats/text_file.h"
#include "review/lint.h"

namespace ng {
namespace {

class CheckCommand : public Command {
 public:
  Usage usage() override {
    return {"check",
            "Validate a policy, warn of what is wide or idle, and list the ways out",
            "namegate check --strict namegate.toml",
            {{"FILE", &file_, "", "The policy", true},
             {"--strict", &strict_, "", "Exit with 1 if there is a warning"},
             {"--json", &json_, "", "Print JSON"}}};
  }

  int run() override {
    const Policy policy = read();
    const std::vector<Warning> warnings = lint(policy);
    const std::vector<WayOut> ways = ways_out(policy);
    print_out(json_ ? as_json(warnings, ways) : as_text(policy, warnings, ways));
    return strict_ && !warnings.empty() ? 1 : 0;
  }

 private:
  Policy read() const {
    try {
      return read_policy(load_policy_file(file_));
    } catch (const Error& error) {
      if (json_) print_out(fmt::format("{{\"valid\": false, \"error\": {}}}\n", Cell(error.what()).json));
      throw;
    }
  }

  static std::string as_json(const std::vector<Warning>& warnings, const std::vector<WayOut>& ways) {
    Table found{.columns = {"line", "code", "message"}};
    for (const Warning& each : warnings) found.rows.push_back({Cell::number(each.line), each.code, each.message});
    Table out{.columns = {"how", "hosts"}};
    for (const WayOut& way : ways) out.rows.push_back({way.how, way.hosts});
    return fmt::format("{{\"valid\": true, \"warnings\": {}, \"ways_out\": {}}}\n", found.json(), out.json());
  }

  std::string as_text(const Policy& policy, const std::vector<Warning>& warnings,
                      const std::vector<WayOut>& ways) const {
    std::string out;
    for (const Warning& each : warnings)
      out += fmt::format("{}:{}: warning: {} [{}]\n", file_, each.line, each.message, each.code);
    size_t targets = 0;
    for (const Rule& rule : policy.rules) targets += rule.targets.size();
    out += fmt::format("{} is valid: {} allowed, {} denied, {}{}, {}.\n\n", file_, counted(targets, "target"),
                       policy.deny.size(), policy.quiet.empty() ? "" : fmt::format("{} quiet, ", policy.quiet.size()),
                       counted(policy.secrets.size(), "secret"), counted(warnings.size(), "warning"));
    out += ways.empty() ? "No way out: the sandbox is offline.\n" : "Ways out that remain\n";
    for (const WayOut& way : ways) out += fmt::format("  {}:\n      {}\n", way.how, Cell(way.hosts).text);
    return out;
  }

  std::string file_;
  bool strict_ = false;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> check_command() { return std::make_unique<CheckCommand>(); }

}  // namespace ng
