#pragma once

#include <algorithm>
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

    std::string text() const;  // "example.com:443"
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
    std::string package;
    std::string entry;

    auto operator<=>(const Incident&) const = default;
  };
  struct Tally {
    uint64_t count = 0;
    std::optional<Event> first;
  };
  using Incidents = std::map<Incident, Tally>;
  // A package's file, as it arrived.
  struct Download {
    std::string package;
    Destination from;
    std::string path;
    bool whole = false;
    std::string digest;  // if it was verified

    auto operator<=>(const Download&) const = default;
  };
  struct Amount {
    uint64_t count = 0;
    uint64_t bytes = 0;
  };
  enum class Check : uint8_t { kMismatch, kCutOff, kUnverified, kVerified };  // the worst first
  struct Moment {
    uint64_t allowed = 0;
    uint64_t blocked = 0;
  };

  std::map<Destination, Use> uses;
  std::map<Download, Amount> downloads;
  Incidents mismatches;              // apart from the other blocks, so that no flood of those leaves one out
  std::set<std::string> mismatched;  // their packages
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
  uint64_t lost = 0;        // by the writer
  uint64_t left_out = 0;    // here, past bound::kReportRows
  uint64_t unreadable = 0;  // lines that were no records
  bool is_locked = false;   // some record is of --lock

  void add(const LogRecord& record);
  Check check_of(const Download& download) const;
};

std::string_view text_of(Summary::Check check);

// Stops at the largest number.
inline void add_up(uint64_t& total, uint64_t more) { total += std::min(more, UINT64_MAX - total); }

// The `allow` entries that let nothing of the summary through, in any phase.
std::vector<Match> unused_targets(const Summary& summary, const Policy& policy);

// The `quiet` entries that cover no block of the summary.
std::vector<const Target*> unused_quiet(const Summary& summary, const Policy& policy);

}  // namespace ng
