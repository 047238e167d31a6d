#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "formats/log_record.h"
#include "policies/matcher.h"

namespace ng {

// What logs say, added up in bounded memory.
struct Summary {
  struct Destination {
    std::string host;
    std::optional<Port> port;  // none for its lookups

    auto operator<=>(const Destination&) const = default;
  };
  struct Use {
    uint64_t flows = 0;  // or lookups
    uint64_t sent = 0;
    uint64_t received = 0;
  };
  struct Incident {
    Destination destination;
    std::string request;  // "PUT /path"
    std::string layer;
    std::string reason;
    std::string program;
    std::string detail;  // of a note

    auto operator<=>(const Incident&) const = default;
  };
  struct Tally {
    uint64_t count = 0;
    std::optional<Event> first;
  };
  using Incidents = std::map<Incident, Tally>;
  struct Moment {
    uint64_t allowed = 0;
    uint64_t blocked = 0;
  };

  std::map<Destination, Use> uses;
  Incidents blocks;
  Incidents quiet_blocks;
  Incidents notes;                                                  // with the flows that were cut short
  Incidents failures;                                               // allowed, but not reached
  std::map<std::pair<std::string, std::string>, uint64_t> secrets;  // requests, by secret and host
  std::map<int64_t, Moment> timeline;                               // by the start of each step
  int64_t step = 1;                                                 // in seconds
  int64_t first = INT64_MAX;
  int64_t last = 0;
  uint64_t records = 0;
  uint64_t lost = 0;      // by the writer
  uint64_t left_out = 0;  // here, past bound::kReportRows

  void add(const LogRecord& record);
};

// The `allow` entries that let nothing of the summary through, in any phase.
std::vector<Match> unused_targets(const Summary& summary, const Policy& policy);

// The `quiet` entries that cover no block of the summary.
std::vector<const Target*> unused_quiet(const Summary& summary, const Policy& policy);

}  // namespace ng
