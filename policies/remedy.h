#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "policies/matcher.h"
#include "policies/web_proxy.h"

// The least that would let a refused thing pass. The gate's notices, `explain`, `report` and `learn` all ask here.
namespace ng {

inline constexpr std::string_view kUseTcp =
    "the client must use TCP, since this host's requests are checked and QUIC cannot be read";
inline constexpr std::string_view kNeverAllowProxy =
    "that is a web proxy, which leads to every host; give it to --upstream-proxy, and take it out of the program's own "
    "settings";

// Whether the event's destination is one of the proxies, or it is a request for a tunnel, which only a proxy would get.
bool is_for_web_proxy(const Event& event, std::span<const WebProxy> known);

// At most one of the first three is set.
struct Remedy {
  std::string phase;         // in which the policy allows it as it stands
  std::string target;        // to allow, with no conditions
  std::optional<Rule> rule;  // to add
  std::string words;         // what the rule does, a warning about the target, or why there is neither
};

// For kNotAllowed, kWrongPort, kRequestNotAllowed and an event with an `entry`. The event's text may be anything.
Remedy remedy_for(const Event& event, const Matcher& matcher);

// The event's host and port, as a target is written.
std::string target_of(const Event& event);
// The pattern for one request and no other, from its method and path as an Event has them. None if there is no such.
std::optional<RequestPattern> pattern_for(std::string_view method, std::string_view path);
// A rule that adds requests for one name and port, and changes nothing else. Where it takes the place of a wildcard's
// rule, it repeats that rule's conditions.
Rule rule_for_requests(const Matcher& matcher, const Name& name, Port port, std::vector<RequestPattern> patterns);
// A [[rule]] table, each line after `indent` and with its newline.
std::string toml_of(const Rule& rule, std::string_view indent = "");
std::string_view text_of(RecordType type);

}  // namespace ng
