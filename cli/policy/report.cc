#include <ctime>

#include "cli/policy/commands.h"
#include "cli/policy/output.h"
#include "cli/policy/report_page.h"
#include "cli/policy/report_tables.h"
#include "common/error.h"
#include "common/socket.h"
#include "formats/policy_file.h"
#include "formats/spelling.h"
#include "review/sbom.h"

namespace ng {
namespace {

// Of each of its ten parts. GitHub drops a whole summary of over 1 MiB, and the Action leaves half to the script.
constexpr size_t kMarkdownPartBytes = 48 << 10;

std::string report_text(const Report& report) {
  std::string out = report.verdict + "\n" + join(report.totals, "\n") + "\n";
  if (!report.gaps.empty()) out += report.gaps + "\n";
  out += "\n" + report.blocks.text();
  if (!report.rules.empty()) out += fmt::format("{}\n\n{}\n", kRulesTitle, report.rules);
  for (const Table& table : report.tables) out += table.text();
  return out;
}

std::string report_markdown(const Report& report, const Fixes& fixes) {
  std::string out = fmt::format("## namegate report\n\n**{}**\n\n{}\n\n", report.verdict, join(report.totals, " "));
  if (!report.gaps.empty()) out += "> " + report.gaps + "\n\n";
  out += report.blocks.markdown(kMarkdownPartBytes);
  if (!report.rules.empty())
    out += fmt::format("#### {}\n\n```toml\n{}```\n\n", kRulesTitle, fixes.rules(kMarkdownPartBytes));
  for (const Table& table : report.tables) out += table.markdown(kMarkdownPartBytes);
  return out;
}

class ReportCommand : public Command {
 public:
  Usage usage() override {
    return {"report",
            "Sum up logs: blocks, packages, hosts, bytes and unused rules",
            "namegate report --policy namegate.toml --html run.log > report.html",
            {{"LOG", &logs_, "", "Files that --log wrote; - for standard input", true},
             {"--policy", &policy_, "FILE", "Fit the fixes to this policy, and list its rules that were never used"},
             {"--sandbox", &sandbox_, "ID", "Only the records of this sandbox"},
             {"--markdown", &markdown_, "", "Print Markdown, for a CI summary"},
             {"--html", &html_, "", "Print one self-contained page, with a timeline"},
             {"--json", &json_, "", "Print JSON"},
             {"--sbom", &sbom_, "", "Print CycloneDX JSON of the packages that were fetched under --lock"}}};
  }

  int run() override {
    if (int{markdown_} + int{html_} + int{json_} + int{sbom_} > 1)
      throw Error("--markdown, --html, --json and --sbom are four formats; give one");
    const Policy policy = policy_.empty() ? Policy() : read_policy(load_policy_file(policy_));
    for (const std::string& log : logs_) read(log);
    print_out(sbom_ ? sbom() : report(policy));
    return 0;
  }

 private:
  void read(const std::string& log) {
    bool any = false;
    const uint64_t unreadable = read_log(log, [&](const LogRecord& record) {
      any = true;
      if (sandbox_.empty() || record.sandbox == sandbox_ || record.is_gap()) summary_.add(record);
    });
    if (unreadable && !any)
      throw Error("{} holds no record of a namegate log (version 1); give a file that --log wrote", log);
    summary_.unreadable += unreadable;
  }

  std::string sbom() const {
    for (const std::string& gap : sbom_gaps(summary_))
      fmt::print(stderr, "namegate: the SBOM is incomplete. {}\n", gap);
    return sbom_of(summary_, {NAMEGATE_VERSION, utc_text(time(nullptr)), random_bytes(16)});
  }

  std::string report(const Policy& policy) const {
    const Fixes fixes(policy, summary_.blocks);
    if (json_) return report_json(summary_, policy, fixes);
    const Report shown = report_of(summary_, policy, fixes);
    return html_ ? report_page(shown, summary_) : markdown_ ? report_markdown(shown, fixes) : report_text(shown);
  }

  std::vector<std::string> logs_;
  std::string policy_;
  std::string sandbox_;
  bool markdown_ = false;
  bool html_ = false;
  bool json_ = false;
  bool sbom_ = false;
  Summary summary_;
};

}  // namespace

std::unique_ptr<Command> report_command() { return std::make_unique<ReportCommand>(); }

}  // namespace ng
