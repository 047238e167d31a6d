#include "daemon/metrics.h"

#include <fmt/format.h>

namespace ng {

std::string Metrics::text() const {
  std::string out;
  const auto describe = [&](std::string_view name, std::string_view help) {
    out += fmt::format("# HELP namegate_{0} {1}\n# TYPE namegate_{0} {2}\n", name, help,
                       name.ends_with("_total") ? "counter" : "gauge");
  };
  const auto add = [&](std::string_view name, uint64_t value, std::string_view help) {
    describe(name, help);
    out += fmt::format("namegate_{} {}\n", name, value);
  };
  const auto events = [&](Reason reason) { return counters.events.at(static_cast<size_t>(reason)); };

  describe("sandboxes", "Attached sandboxes, by whether a worker runs their gate.");
  out += fmt::format("namegate_sandboxes{{gate=\"open\"}} {}\nnamegate_sandboxes{{gate=\"shut\"}} {}\n", open_gates,
                     shut_gates);
  add("workers", workers, "Running workers.");
  add("worker_deaths_total", worker_deaths, "Workers that have had to be replaced.");
  add("pins", counters.pins, "Live pins.");
  add("open_flows", counters.open_flows, "Flows that are open.");
  add("flows_total", counters.flows, "Allowed flows that have ended.");
  add("sent_bytes_total", counters.sent, "Bytes that those flows sent.");
  add("received_bytes_total", counters.received, "Bytes that those flows received.");
  add("dial_failures_total",
      events(Reason::kDialFailed) + events(Reason::kProxyUnreachable) + events(Reason::kProxyAuthentication) +
          events(Reason::kProxyRefused),
      "Allowed flows whose destination could not be reached.");
  add("grants_total", events(Reason::kGranted), "Grants given or ended through the API.");
  add("lost_records_total", counters.lost_records, "Records that the log was too slow or too full for.");
  describe("blocks_total", "Lookups, packets, connections and requests that were refused.");
  for (size_t index = 0; index < counters.events.size(); ++index) {
    const auto reason = static_cast<Reason>(index);
    if (is_block(reason))
      out += fmt::format("namegate_blocks_total{{reason=\"{}\"}} {}\n", text_of(reason), events(reason));
  }
  return out;
}

}  // namespace ng
