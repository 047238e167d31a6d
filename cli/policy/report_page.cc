#include "cli/policy/report_page.h"

#include <fmt/format.h>

#include <algorithm>
#include <ctime>

namespace ng {
namespace {

constexpr std::string_view kPageHead = R"(<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>namegate report</title>
<style>
:root { color-scheme: light dark; --line: #8884; --allowed: #3b82c4; --blocked: #d9480f }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 66rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem } h2 { font-size: 1.1rem; margin: 2rem 0 .5rem } p { margin: .2rem 0 }
table { border-collapse: collapse; width: 100% }
th, td { text-align: left; vertical-align: top; padding: .3rem .8rem .3rem 0; border-bottom: 1px solid var(--line) }
td { font: 13px/1.5 ui-monospace, monospace; white-space: nowrap }
.n { text-align: right } .long { white-space: normal; overflow-wrap: anywhere; min-width: 12em }
svg { width: 100%; height: 9rem; display: block; border-bottom: 1px solid var(--line) }
.axis { display: flex; justify-content: space-between; font-size: 13px }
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

std::string utc_text(int64_t time) {
  const time_t value = time;
  tm parts{};
  std::array<char, 64> out{};
  return {out.data(), strftime(out.data(), out.size(), "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&value, &parts))};
}

std::string report_page(const Summary& summary, const std::vector<std::string>& lines, const std::vector<Table>& tables,
                        const std::string& rules) {
  std::string page(kPageHead);
  for (const std::string& line : lines) page += "<p>" + html_escaped(line) + "</p>\n";
  page += timeline_chart(summary);
  for (const Table& table : tables) page += table.html();
  if (!rules.empty()) page += fmt::format("<h2>{}</h2><pre>{}</pre>\n", kRulesTitle, html_escaped(rules));
  return page + "</body></html>\n";
}

}  // namespace ng
