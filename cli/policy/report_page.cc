#include "cli/policy/report_page.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace ng {
namespace {

constexpr std::string_view kPageHead = R"(<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>namegate report</title>
<style>
:root { color-scheme: light dark; --line: #8884; --faint: #59636e; --allowed: #3b82c4; --blocked: #c2410c;
  --clear: #1a7f37; --alarm: #cf222e }
@media (prefers-color-scheme: dark) { :root { --faint: #9ba3ad; --blocked: #f0883e; --clear: #3fb950; --alarm: #ff7b72 } }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 72rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1rem; color: var(--faint) } h2 { font-size: 1.15rem; margin: 2.2rem 0 .4rem }
h3 { font-size: 1rem; margin: 1.2rem 0 .4rem } p { margin: .2rem 0 }
header { border-left: 5px solid var(--mood); background: #8881; padding: .7rem 1rem; border-radius: 4px }
header b { font-size: 1.25rem; color: var(--mood) } strong { color: var(--alarm) }
summary { cursor: pointer; margin-bottom: .3rem }
table { border-collapse: collapse; width: 100% }
th, td { text-align: left; vertical-align: baseline; padding: .4rem 1rem .4rem 0; border-bottom: 1px solid var(--line) }
th, .axis, td::before { font-size: 13px; font-weight: normal; color: var(--faint) }
code, pre { font: 13px/1.5 ui-monospace, monospace; overflow-wrap: anywhere; white-space: pre-wrap }
td code { display: inline-flex; min-width: 5em; max-width: 36em }
pre { background: #8881; padding: .7rem 1rem; border-radius: 4px; margin: 0 }
.n { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums }
@media (max-width: 44rem) {
  thead, td:empty { display: none } table, tbody { display: block }
  tr { display: flex; flex-wrap: wrap; gap: 0 1rem; padding: .5rem 0; border-bottom: 1px solid var(--line) }
  td { padding: 0; border: 0 } td code { min-width: 0 }
  td:first-child { width: 100% } td:first-child code { font-weight: bold }
  td + td::before { content: attr(data-label) " " }
}
svg { width: 100%; height: 6rem; display: block; border-bottom: 1px solid var(--line) }
.axis { display: flex; justify-content: space-between }
.allowed { fill: var(--allowed); color: var(--allowed) } .blocked { fill: var(--blocked); color: var(--blocked) }
</style></head><body><h1>namegate report</h1>
)";

std::string timeline_chart(const Summary& summary) {
  if (summary.timeline.empty()) return "";
  const int64_t start = summary.timeline.begin()->first;
  const int64_t steps = ((summary.timeline.rbegin()->first - start) / summary.step) + 1;
  const auto total = [](const Summary::Moment& each) {
    return static_cast<double>(each.allowed) + static_cast<double>(each.blocked);
  };
  double peak = 1;
  for (const auto& [time, moment] : summary.timeline) peak = std::max(peak, total(moment));
  std::string bars;
  for (const auto& [time, moment] : summary.timeline) {
    // One block among thousands of flows must still show.
    const auto height = [&](uint64_t count) {
      return count ? std::max(2.0, 96 * static_cast<double>(count) / peak) : 0;
    };
    const double allowed = height(moment.allowed);
    const double blocked = height(moment.blocked);
    bars += fmt::format(R"(<g><title>{0}: {1} allowed, {2} blocked</title>)"
                        R"(<rect class="allowed" x="{3}.1" width=".8" y="{4:.1f}" height="{5:.1f}"/>)"
                        R"(<rect class="blocked" x="{3}.1" width=".8" y="{6:.1f}" height="{7:.1f}"/></g>)"
                        "\n",
                        utc_text(time), moment.allowed, moment.blocked, (time - start) / summary.step, 100 - allowed,
                        allowed, 100 - allowed - blocked, blocked);
  }
  return fmt::format(
      R"(<h2>Timeline</h2><p><span class="allowed">&#9632;</span> allowed and <span class="blocked">&#9632;</span> )"
      R"(blocked, in steps of {} s; the tallest bar is {:.0f}.</p>)"
      R"(<svg role="img" aria-label="Verdicts over time" viewBox="0 0 {} 100" preserveAspectRatio="none">{}</svg>)"
      R"(<div class="axis"><span>{}</span><span>{}</span></div>)",
      summary.step, peak, steps, bars, utc_text(summary.first), utc_text(summary.last));
}

}  // namespace

std::string report_page(const Report& report, const Summary& summary) {
  constexpr std::array kMoods{"clear", "blocked", "alarm"};
  std::string page(kPageHead);
  page += fmt::format("<header style=\"--mood: var(--{})\"><b>{}</b>\n", kMoods.at(static_cast<size_t>(report.mood)),
                      html_escaped(report.verdict));
  for (const std::string& line : report.totals) page += "<p>" + html_escaped(line) + "</p>\n";
  if (!report.gaps.empty()) page += "<p><strong>" + html_escaped(report.gaps) + "</strong></p>\n";
  page += "</header>\n" + report.blocks.html();
  if (!report.rules.empty()) page += fmt::format("<h3>{}</h3><pre>{}</pre>\n", kRulesTitle, html_escaped(report.rules));
  for (const Table& table : report.tables) page += table.html();
  return page + timeline_chart(summary) + "</body></html>\n";
}

}  // namespace ng
