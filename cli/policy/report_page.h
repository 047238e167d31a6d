#pragma once

#include <string>
#include <vector>

#include "cli/policy/table.h"
#include "review/summary.h"

namespace ng {

// One HTML page that runs no script and loads nothing.
std::string report_page(const Summary& summary, const std::vector<std::string>& lines,
                        const std::vector<Table>& tables);

// "2026-01-31T12:00:00Z"
std::string utc_text(int64_t time);

}  // namespace ng
