#include "cli/policy/report_tables.h"

#include <fmt/format.h>

#include <algorithm>
#include <ctime>

#include "common/text.h"
#include "formats/package_url.h"
#include "formats/spelling.h"
#include "review/regions.h"

namespace ng {
namespace {

using IncidentRows = std::vector<std::pair<Summary::Incident, Summary::Tally>>;

std::string port_text(const std::optional<Port>& port) { return port ? Ports(*port).text() : ""; }

// The largest first, so that what is cut off matters least.
template <typename Map>
auto ranked(const Map& map, auto weight) {
  std::vector<std::pair<typename Map::key_type, typename Map::mapped_type>> rows(map.begin(), map.end());
  std::ranges::stable_sort(rows, std::greater(), [&](const auto& row) { return weight(row.second); });
  return rows;
}

IncidentRows by_count(const Summary::Incidents& incidents) {
  return ranked(incidents, [](const Summary::Tally& each) { return each.count; });
}

IncidentRows blocks_of(const Summary& summary) {
  IncidentRows rows = by_count(summary.mismatches);
  std::ranges::move(by_count(summary.blocks), std::back_inserter(rows));
  return rows;
}

std::string package_text(const std::string& url) {
  const auto package = PackageUrl::parse(url);
  return package ? package->text() : url;
}

// The package if it was asked for, and otherwise the request or the host.
std::string subject_text(const Summary::Incident& incident) {
  std::string host = incident.destination.text();
  const std::string& request = incident.request;
  if (!incident.package.empty() && request.starts_with("GET ")) return package_text(incident.package) + " from " + host;
  if (request.empty()) return host;
  return std::string(request).insert(request.find(' ') + 1, host) +
         (incident.entry.empty() ? "" : " (" + incident.entry + ")");
}

// For people. Only blocks have `fixes`.
Table incidents_table(std::string title, const IncidentRows& incidents, const Fixes* fixes = nullptr) {
  Table table{std::move(title), {"what", "why", "program", "times", fixes ? "fix" : "detail"}};
  for (const auto& [each, tally] : incidents) {
    Cell why = tally.first ? Cell::prose(meaning(tally.first->reason)) : Cell(each.reason);
    why.alarming = tally.first && tally.first->reason == Reason::kHashMismatch;
    table.rows.push_back({subject_text(each), why, each.program, Cell::number(tally.count),
                          fixes ? fixes->cell_for(each) : Cell(each.detail)});
  }
  return table;
}

std::string incidents_json(const IncidentRows& incidents, const char* last_column = nullptr,
                           const std::function<Cell(const Summary::Incident&)>& last_cell = nullptr) {
  Table table{.columns = {"host", "port", "request", "layer", "reason", "count", "program", "package", "entry"}};
  if (last_column) table.columns.emplace_back(last_column);
  for (const auto& [each, tally] : incidents) {
    table.rows.push_back({each.destination.host, port_text(each.destination.port), each.request, each.layer,
                          each.reason, Cell::number(tally.count), each.program, each.package, each.entry});
    if (last_column) table.rows.back().push_back(last_cell(each));
  }
  return table.json();
}

// A row for each package and host, with the worst check of its files. The worst come first.
Table packages_table(const Summary& summary) {
  struct Files {
    Summary::Check check = Summary::Check::kVerified;
    uint64_t bytes = 0;
  };
  std::map<std::pair<std::string, std::string>, Files> packages;
  uint64_t bytes = 0;
  for (const auto& [file, amount] : summary.downloads) {
    Files& files = packages[{file.package.empty() ? file.path : package_text(file.package), file.from.host}];
    files.check = std::min(files.check, summary.check_of(file));
    add_up(files.bytes, amount.bytes);
    add_up(bytes, amount.bytes);
  }
  Table table{"Packages", {"package", "check", "from", "size"}};
  std::map<Summary::Check, size_t> checks;
  for (const auto& [key, files] : ranked(packages, [](const Files& each) { return -static_cast<int>(each.check); })) {
    ++checks[files.check];
    Cell check = Cell::prose(text_of(files.check));
    check.alarming = files.check < Summary::Check::kUnverified;
    table.rows.push_back({key.first, check, key.second, Cell::size(files.bytes)});
  }
  std::vector<std::string> counts;
  for (const auto& [check, count] : checks) counts.push_back(fmt::format("{} {}", count, text_of(check)));
  table.totals = fmt::format("{} fetched, {} ({})", packages.size(), size_text(bytes), join(counts));
  return table;
}

std::string downloads_json(const Summary& summary) {
  Table table{.columns = {"package", "host", "port", "path", "check", "digest", "count", "bytes"}};
  for (const auto& [file, amount] : summary.downloads) {
    table.rows.push_back({file.package, file.from.host, port_text(file.from.port), file.path,
                          text_of(summary.check_of(file)), file.digest, Cell::number(amount.count),
                          Cell::size(amount.bytes)});
  }
  return table.json();
}

Table destinations_table(const Summary& summary) {
  Table table{"Hosts", {"host", "port", "flows", "sent", "received"}};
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

uint64_t count_of(const Summary::Incidents& incidents) {
  uint64_t count = 0;
  for (const auto& [incident, tally] : incidents) add_up(count, tally.count);
  return count;
}

std::vector<std::string> totals_of(const Summary& summary, uint64_t blocks) {
  Summary::Use total;
  for (const auto& [to, use] : summary.uses) {
    if (!to.port) continue;
    add_up(total.flows, use.flows);
    add_up(total.sent, use.sent);
    add_up(total.received, use.received);
  }
  std::vector<std::string> lines{fmt::format("{}, {} sent, {} received, {}.", counted(total.flows, "flow"),
                                             size_text(total.sent), size_text(total.received),
                                             counted(blocks, "block"))};
  if (summary.first <= summary.last)
    lines.push_back(fmt::format("From {} to {}.", utc_text(summary.first), utc_text(summary.last)));
  return lines;
}

}  // namespace

Report report_of(const Summary& summary, const Policy& policy, const Fixes& fixes) {
  uint64_t blocks = count_of(summary.blocks);
  add_up(blocks, count_of(summary.mismatches));
  Report report{
      .totals = totals_of(summary, blocks),
      .blocks = incidents_table("Blocks", blocks_of(summary), &fixes),
      .rules = fixes.rules(),
      .tables = {packages_table(summary), destinations_table(summary), secrets_table(summary),
                 incidents_table("Allowed, but could not be reached", by_count(summary.failures)),
                 incidents_table("Notes", by_count(summary.notes)), lookups_table(summary),
                 incidents_table("Quiet blocks", by_count(summary.quiet_blocks)), unused_table(summary, policy)}};
  if (summary.lost || summary.left_out || summary.unreadable) {
    report.gaps =
        fmt::format("Incomplete: {} lost by the writer, {} past this report's size, {}.",
                    counted(summary.lost, "record"), summary.left_out, counted(summary.unreadable, "unreadable line"));
  }
  if (!summary.mismatched.empty()) {
    report.mood = Report::Mood::kAlarm;
    report.verdict = fmt::format("{} did not match the lock file's hash. Do not trust what this run built.",
                                 counted(summary.mismatched.size(), "package"));
  } else if (blocks) {
    report.mood = Report::Mood::kBlocked;
    report.verdict = fmt::format("{} blocked.", counted(blocks, "attempt") + (blocks == 1 ? " was" : " were"));
  } else if (!report.gaps.empty()) {
    report.mood = Report::Mood::kBlocked;
    report.verdict = "No block is on record, but the record has gaps.";
  } else {
    report.verdict = summary.quiet_blocks.empty() ? "Nothing was blocked." : "Nothing was blocked, except quietly.";
  }
  return report;
}

std::string report_json(const Summary& summary, const Policy& policy, const Fixes& fixes) {
  const auto fix = [&](const Summary::Incident& block) { return fixes.words_for(block); };
  const auto detail = [](const Summary::Incident& note) { return note.detail; };
  std::string out = fmt::format(R"({{"records": {}, "lost": {}, "left_out": {}, "unreadable": {})", summary.records,
                                summary.lost, summary.left_out, summary.unreadable);
  const auto member = [&](std::string_view key, const std::string& value) {
    out += fmt::format(",\n\"{}\": {}", key, value);
  };
  member("blocks", incidents_json(blocks_of(summary), "fix", fix));
  member("downloads", downloads_json(summary));
  member("destinations", destinations_table(summary).json());
  member("only_looked_up", lookups_table(summary).json());
  member("failures", incidents_json(by_count(summary.failures)));
  member("notes", incidents_json(by_count(summary.notes), "detail", detail));
  member("quiet_blocks", incidents_json(by_count(summary.quiet_blocks)));
  member("secrets", secrets_table(summary).json());
  member("unused", unused_table(summary, policy).json());
  member("rules", json_string(fixes.rules()));
  return out + "}\n";
}

std::string utc_text(int64_t time) {
  const time_t value = time;
  tm parts{};
  std::array<char, 64> out{};
  return {out.data(), strftime(out.data(), out.size(), "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&value, &parts))};
}

}  // namespace ng
