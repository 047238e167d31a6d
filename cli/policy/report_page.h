#pragma once

#include <string>
#include <vector>

#include "cli/policy/table.h"
#include "review/summary.h"

namespace ng {

inline constexpr std::string_view kRulesTitle = "Rules that would allow the blocks";

// One HTML page that runs no script and loads nothing.
std::string report_page(const Summary& summary, const std::vector<std::string>& lines, const std::vector<Table>& tables,
                        const std::string& rules);

// "2026-01-31T12:00:00Z"
std::string utc_text(int64_t time);

}  // namespace ng
