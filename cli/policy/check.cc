#include "cli/lock_options.h"
#include "cli/policy/commands.h"
#include "cli/policy/output.h"
#include "cli/policy/table.h"
#include "common/error.h"
#include "formats/configuration.h"
#include "formats/policy_file.h"
#include "formats/proxy_settings.h"
#include "formats/text_file.h"
#include "launcher/provision.h"
#include "launcher/proxy_advice.h"
#include "review/lint.h"

namespace ng {
namespace {

class CheckCommand : public Command {
 public:
  Usage usage() override {
    Usage usage{"check",
                "Validate a policy, warn of what is wide or idle, and list the ways out",
                "namegate check --strict namegate.toml",
                {{"FILE", &file_, "", "The policy"},
                 {"--preset", &presets_, "NAME", "As for run"},
                 {"--strict", &strict_, "", "Exit with 1 if there is a warning"},
                 {"--json", &json_, "", "Print JSON"}}};
    locks_.add_to(usage.options);
    return usage;
  }

  int run() override {
    const Policy policy = read();
    std::vector<Warning> warnings = lint(policy);
    const std::vector<WebProxy> proxies = proxies_in_use(own_variables());
    for (const Rule& rule : policy.rules) {
      for (const Target& target : rule.targets) {
        if (std::string message = proxy_warning(target, policy, proxies); !message.empty())
          warnings.push_back({target.line, "web_proxy", std::move(message)});
      }
    }
    std::ranges::stable_sort(warnings, {}, &Warning::line);
    for (const std::string& message : policy.lock_warnings) warnings.push_back({.code = "lock", .message = message});
    const std::vector<WayOut> ways = ways_out(policy);
    print_out(json_ ? as_json(warnings, ways) : as_text(policy, warnings, ways));
    return strict_ && !warnings.empty() ? 1 : 0;
  }

 private:
  Policy read() {
    if (file_.empty() && presets_.empty()) throw Error("FILE is required; name a policy, or give --preset NAME");
    try {
      PolicySource source = file_.empty() ? PolicySource() : load_policy_file(file_);
      if (file_.empty()) file_ = "--preset";
      source.presets = with_own_registries(presets_);
      source.locks = locks_.read();
      return read_policy(source);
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
    for (const Warning& each : warnings) {
      const std::string place = each.code == "lock" ? "" : fmt::format("{}:{}: ", file_, each.line);
      out += fmt::format("{}warning: {} [{}]\n", place, each.message, each.code);
    }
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
  std::vector<std::string> presets_;
  LockOptions locks_;
  bool strict_ = false;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> check_command() { return std::make_unique<CheckCommand>(); }

}  // namespace ng
