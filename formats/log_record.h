#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "common/event.h"

namespace ng {

// One line of a log, as docs/log.md describes it. Anyone may have written the file: its strings are made safe to show.
struct LogRecord {
  int64_t time = 0;  // seconds since 1970
  bool allowed = false;
  std::string sandbox, layer, reason, name, rule, detail, method, path, secret, program, entry, package;
  std::optional<Address> address;
  std::optional<Port> port;
  bool quiet = false;
  bool web_proxy = false;
  uint64_t count = 1;
  bool ends_flow = false;
  uint64_t sent = 0;
  uint64_t received = 0;
  std::optional<Event::Download> download;  // if the reason is `fetched`. Its digest is well-formed, or empty

  static std::optional<LogRecord> parse(std::string_view line);

  bool is_gap() const { return reason == "records_lost"; }
  // It was allowed, and did not go as it would have with no gate.
  bool is_note() const { return reason == "note" || reason == "cut_short"; }
  bool is_dial_failure() const { return reason == "dial_failed" || reason.starts_with("proxy_"); }
  // As the gate recorded it. None if the reason is not one of this version's.
  std::optional<Event> event() const;
  std::string host() const { return name.empty() && address ? address->text() : name; }
};

// Visits each record of a file of any size, and returns how many lines were not records. Throws Error.
uint64_t read_log(const std::string& path, const std::function<void(const LogRecord&)>& visit);

}  // namespace ng
