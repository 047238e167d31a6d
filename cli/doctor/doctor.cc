#include "cli/doctor/doctor.h"

#include <map>

#include "cli/doctor/checks.h"
#include "cli/doctor/proxy_trial.h"
#include "cli/doctor/trial.h"
#include "cli/policy/output.h"
#include "cli/policy/table.h"
#include "cli/run.h"
#include "common/text.h"
#include "formats/syntax.h"

namespace ng {
namespace {

class Doctor final : public Command {
 public:
  Usage usage() override {
    std::vector<Option> options{
        {"--lookup", &lookup_, "NAME", "The name to ask the resolver or the upstream proxy for (default: example.com)"},
        {"--json", &json_, "", "Print JSON"}};
    std::ranges::copy_if(host_options(host_), std::back_inserter(options),
                         [](const Option& option) { return option.name != "--secret-from"; });
    return {"doctor", "Try what namegate needs of this machine, and say how to fix what fails",
            "namegate doctor --lookup api.example.com", std::move(options)};
  }

  int run() override {
    run_if_trial_client(parse_user_name(lookup_));
    using enum Finding::Status;
    constexpr std::array kWords{"failed", "skipped", "warning", "ok"};
    Table table{.columns = {"check", "status", "message"}};
    for (const Check& check : all_checks(host_, parse_user_name(lookup_))) {
      const Finding& finding = findings_[check.name] = examine(check);
      const char* word = kWords.at(static_cast<size_t>(finding.status));
      table.rows.push_back({check.name, word, finding.message});
      if (!json_) print_out(fmt::format("{:<9}{:<12}{}\n", word, check.name, readable(finding.message)));
    }
    const auto failures = std::ranges::count(findings_, kFailed, [](const auto& each) { return each.second.status; });
    if (json_) {
      print_out(fmt::format("{{\"ready\": {}, \"checks\": {}}}\n", failures == 0, table.json()));
    } else {
      print_out(failures == 0 ? "\nnamegate can run here.\n"
                              : fmt::format("\n{} failed.\n", counted(failures, "check")));
    }
    return failures == 0 ? 0 : 1;
  }

 private:
  Finding examine(const Check& check) const {
    using enum Finding::Status;
    for (const std::string& need : check.needs) {
      const Finding& earlier = findings_.at(need);
      if (earlier.status == kSkipped) return earlier;
      if (earlier.status == kFailed) return {kSkipped, "needs " + need};
    }
    Finding finding = trial(check.attempt);
    const auto said_before = [&](const auto& each) { return each.second.message == finding.message; };
    if (finding.status == kWarning && std::ranges::any_of(findings_, said_before)) finding.message = "works, as above";
    return finding;
  }

  HostOptions host_;
  std::string lookup_ = "example.com";
  bool json_ = false;
  std::map<std::string, Finding> findings_;
};

}  // namespace

std::unique_ptr<Command> doctor_command() { return std::make_unique<Doctor>(); }

}  // namespace ng
