#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "common/event.h"

// What a worker tells of its gates. It reads hostile bytes, so these hold nothing but numbers and strings.
namespace ng {

// How closely someone follows a gate: not at all, by `watch`, or by answering --ask too.
enum class Oversight : uint8_t { kNone, kWatched, kAsked };

// The connections that wait for one answer.
struct LiveQuestion {
  std::string target;  // NAME:PORT
  std::string program;
  uint64_t connections = 0;
  uint64_t seconds = 0;  // left for the first of them
};

// A block or note, for `watch`.
struct LiveNotice {
  uint64_t number = 0;  // from 1, with a gap where some were dropped
  std::vector<std::string> lines;
  std::string target;  // a grant of which would let it pass, if there is one
  uint64_t once = 0;   // 1 if a "once" would too
};

struct LivePin {
  std::string name;
  std::string address;
  uint64_t seconds = 0;  // left
};

struct LiveFlow {
  std::string name;
  std::string destination;
  std::string protocol;
  std::string source;
  uint64_t sent = 0;
  uint64_t received = 0;
};

// Of all a worker's gates together.
struct Counters {
  // Since they were last asked for
  std::array<uint64_t, static_cast<size_t>(Reason::kRecordsLost) + 1> events{};  // by Reason
  uint64_t flows = 0;
  uint64_t sent = 0;
  uint64_t received = 0;
  uint64_t lost_records = 0;
  // Now
  uint64_t pins = 0;
  uint64_t open_flows = 0;
};

}  // namespace ng
