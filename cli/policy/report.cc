#include <algorithm>

#include "cli/policy/commands.h"
#include "cli/policy/output.h"
#include "cli/policy/report_fixes.h"
#include "cli/policy/report_page.h"
#include "common/error.h"
#include "common/text.h"
#include "formats/policy_file.h"
#include "formats/spelling.h"
#include "formats/text_file.h"
#include "review/regions.h"

namespace ng {
namespace {

std::string port_text(const std::optional<Port>& port) { return port ? Ports(*port).text() : ""; }

// The largest first, so that what is cut off matters least.
template <typename Map>
auto ranked(const Map& map, auto weight) {
  std::vector<std::pair<typename Map::key_type, typename Map::mapped_type>> rows(map.begin(), map.end());
  std::ranges::stable_sort(rows, std::greater(), [&](const auto& row) { return weight(row.second); });
  return rows;
}

Table destinations_table(const Summary& summary) {
  Table table{"Destinations", {"host", "port", "flows", "sent", "received"}};
  for (const auto& [to, use] :
       ranked(summary.uses, [](const Summary::Use& each) { return each.sent + each.received; })) {
    if (to.port) {
      table.rows.push_back(
          {to.host, port_text(to.port), Cell::number(use.flows), Cell::size(use.sent), Cell::size(use.received)});
    }
  }
  return table;
}

Table lookups_table(const Summary& summary) {
  Table table{"Looked up, and never reached", {"host", "lookups"}};
  for (auto at = summary.uses.begin(); at != summary.uses.end(); ++at) {
    const bool reached = std::next(at) != summary.uses.end() && std::next(at)->first.host == at->first.host;
    if (!at->first.port && !reached) table.rows.push_back({at->first.host, Cell::number(at->second.flows)});
  }
  return table;
}

Table incidents_table(std::string title, const Summary::Incidents& incidents, const char* last_column = nullptr,
                      const std::function<Cell(const Summary::Incident&)>& last_cell = nullptr) {
  Table table{std::move(title), {"host", "port", "request", "layer", "reason", "count", "program"}};
  if (last_column) table.columns.emplace_back(last_column);
  for (const auto& [each, tally] : ranked(incidents, [](const Summary::Tally& one) { return one.count; })) {
    table.rows.push_back({each.destination.host, port_text(each.destination.port), each.request, each.layer,
                          each.reason, Cell::number(tally.count), each.program});
    if (last_column) table.rows.back().push_back(last_cell(each));
  }
  return table;
}

Table secrets_table(const Summary& summary) {
  Table table{"Secrets sent", {"secret", "host", "requests"}};
  for (const auto& [key, count] : summary.secrets) table.rows.push_back({key.first, key.second, Cell::number(count)});
  return table;
}

Table unused_table(const Summary& summary, const Policy& policy) {
  Table table{"Never used", {"target", "where", "why"}};
  for (const auto& [target, rule] : unused_targets(summary, policy)) {
    table.rows.push_back({target->text(), place_of(policy, *target, rule), rule->why});
  }
  for (const Target* target : unused_quiet(summary, policy)) {
    table.rows.push_back({"quiet " + target->text(), place_of(policy, *target, nullptr), ""});
  }
  for (const Secret& secret : policy.secrets) {
    const auto use = summary.secrets.lower_bound({secret.name, ""});
    if (use != summary.secrets.end() && use->first.first == secret.name) continue;
    table.rows.push_back({"secret " + secret.name, fmt::format("{}:{}", policy.path, secret.line), ""});
  }
  return table;
}

class ReportCommand : public Command {
 public:
  Usage usage() override {
    return {"report",
            "Sum up logs: destinations, bytes, blocks and unused rules",
            "namegate report --policy namegate.toml --html run.log > report.html",
            {{"LOG", &logs_, "", "Files that --log wrote; - for standard input", true},
             {"--policy", &policy_, "FILE", "Fit the fixes to this policy, and list its rules that were never used"},
             {"--sandbox", &sandbox_, "ID", "Only the records of this sandbox"},
             {"--markdown", &markdown_, "", "Print Markdown, for a CI summary"},
             {"--html", &html_, "", "Print one self-contained page, with a timeline"},
             {"--json", &json_, "", "Print JSON"}}};
  }

  int run() override {
    if (int{markdown_} + int{html_} + int{json_} > 1)
      throw Error("--markdown, --html and --json are three formats; give one");
    const Policy policy = policy_.empty() ? Policy() : read_policy(load_policy_file(policy_));
    for (const std::string& log : logs_) read(log);
    const Fixes fixes(policy, summary_.blocks);
    const auto fix = [&](const Summary::Incident& block) { return fixes.words_for(block); };
    const auto detail = [](const Summary::Incident& note) { return note.detail; };
    const std::vector<Table> tables{incidents_table("Blocks", summary_.blocks, "fix", fix),
                                    destinations_table(summary_),
                                    lookups_table(summary_),
                                    incidents_table("Allowed, but could not be reached", summary_.failures),
                                    incidents_table("Notes", summary_.notes, "detail", detail),
                                    incidents_table("Quiet blocks", summary_.quiet_blocks),
                                    secrets_table(summary_),
                                    unused_table(summary_, policy)};
    const std::string rules = fixes.rules();
    print_out(json_   ? as_json(tables, rules)
              : html_ ? report_page(summary_, headlines(), tables, rules)
                      : as_text(tables, rules));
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
    unreadable_ += unreadable;
  }

  std::vector<std::string> headlines() const {
    Summary::Use total;
    uint64_t blocks = 0;
    for (const auto& [to, use] : summary_.uses) {
      if (to.port) total = {total.flows + use.flows, total.sent + use.sent, total.received + use.received};
    }
    for (const auto& [incident, tally] : summary_.blocks) blocks += tally.count;
    std::vector<std::string> lines{fmt::format("{}, {} sent, {} received, {}.", counted(total.flows, "flow"),
                                               size_text(total.sent), size_text(total.received),
                                               counted(blocks, "block"))};
    if (summary_.records)
      lines.push_back(fmt::format("From {} to {}.", utc_text(summary_.first), utc_text(summary_.last)));
    if (summary_.lost || summary_.left_out || unreadable_) {
      lines.push_back(fmt::format("Incomplete: {} lost by the writer, {} past this report's size, {}.",
                                  counted(summary_.lost, "record"), summary_.left_out,
                                  counted(unreadable_, "unreadable line")));
    }
    return lines;
  }

  std::string as_text(const std::vector<Table>& tables, const std::string& rules) const {
    std::string out = (markdown_ ? "## namegate report\n\n" : "") + join(headlines(), "\n") + "\n\n";
    for (const Table& table : tables) out += markdown_ ? table.markdown() : table.text();
    if (rules.empty()) return out;
    return out + (markdown_ ? fmt::format("### {}\n\n```toml\n{}```\n", kRulesTitle, rules)
                            : fmt::format("{}\n\n{}", kRulesTitle, rules));
  }

  std::string as_json(const std::vector<Table>& tables, const std::string& rules) const {
    constexpr std::array kKeys{"blocks", "destinations", "only_looked_up", "failures",
                               "notes",  "quiet_blocks", "secrets",        "unused"};
    std::string out = fmt::format(R"({{"records": {}, "lost": {}, "left_out": {}, "unreadable": {})", summary_.records,
                                  summary_.lost, summary_.left_out, unreadable_);
    for (size_t i = 0; i < tables.size(); ++i) out += fmt::format(",\n\"{}\": {}", kKeys.at(i), tables[i].json());
    return out + ",\n\"rules\": " + json_string(rules) + "}\n";
  }

  std::vector<std::string> logs_;
  std::string policy_;
  std::string sandbox_;
  bool markdown_ = false;
  bool html_ = false;
  bool json_ = false;
  Summary summary_;
  uint64_t unreadable_ = 0;
};

}  // namespace

std::unique_ptr<Command> report_command() { return std::make_unique<ReportCommand>(); }

}  // namespace ng
