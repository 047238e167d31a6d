#pragma once

#include <chrono>
#include <string>

#include "policies/admission.h"

namespace ng {

// An event as a line of the log (docs/log.md).
std::string log_line(const Event& event, std::string_view sandbox, uint64_t count,
                     std::chrono::system_clock::time_point time);

// What was stopped: "api.example.com:22". Events with one subject and reason are one block to a reader.
std::string subject_of(const Event& event);

struct Fix {
  std::string words;
  std::optional<Rule> rule;  // that the words mean, to add to the policy
};
// What would allow it, if anything. `pins` are those of the event's address, as far as they are known.
Fix fix_for(const Event& event, const Matcher& matcher, std::span<const Pin> pins = {});

// For a terminal, in whole lines: what, at which layer, why, who tried, and what would allow it.
std::string notice_text(const Event& event, const Fix& fix, bool colour);

}  // namespace ng
