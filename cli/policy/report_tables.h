#pragma once

#include <string>
#include <vector>

#include "cli/policy/report_fixes.h"
#include "cli/policy/table.h"
#include "review/summary.h"

namespace ng {

inline constexpr std::string_view kRulesTitle = "Rules that would allow the blocks";

// What a reader is shown, in this order, whatever the format.
struct Report {
  enum class Mood : uint8_t { kClear, kBlocked, kAlarm };

  Mood mood = Mood::kClear;
  std::string verdict;
  std::string gaps;  // empty if the log is whole
  std::vector<std::string> totals;
  Table blocks;
  std::string rules;  // TOML
  std::vector<Table> tables;
};

Report report_of(const Summary& summary, const Policy& policy, const Fixes& fixes);
std::string report_json(const Summary& summary, const Policy& policy, const Fixes& fixes);

// "2026-01-31T12:00:00Z"
std::string utc_text(int64_t time);

}  // namespace ng
