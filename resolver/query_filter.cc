#include "resolver/query_filter.h"

namespace ng {
namespace {

constexpr uint16_t kTypePtr = 12;
constexpr uint16_t kTypeSrv = 33;

QueryFilter::Refusal refusal(Rcode rcode, Reason reason, std::string name, std::string rule = "") {
  return {{rcode, reason},
          Event{.layer = Layer::kDns, .reason = reason, .name = std::move(name), .rule = std::move(rule)}};
}

// apt asks for the SRV record of _http._tcp.HOST before it asks for HOST, and many programs try a reverse lookup.
bool is_routine(const Query& query, const Matcher& matcher) {
  std::string_view host = query.name->text();
  if (query.type == kTypePtr) return host.ends_with(".in-addr.arpa") || host.ends_with(".ip6.arpa");
  if (query.type != kTypeSrv) return false;
  while (host.starts_with('_') && host.find('.') != std::string_view::npos) host.remove_prefix(host.find('.') + 1);
  return matcher.judge(*Name::parse(host)).allowed();
}

}  // namespace

QueryFilter::QueryFilter(const Limits& limits)
    : queries_(limits.queries_per_second, limits.queries_per_second),
      new_names_(limits.wildcard_names, 1),
      reserve_(std::min(limits.wildcard_names, bound::kWildcardReserve)),
      counts_names_(limits.wildcard_names != kUnlimited) {}

bool QueryFilter::affords(const Name& name, const Target& wildcard, Time now) {
  if (!counts_names_ || known_.contains(name)) return true;
  uint64_t& count = names_under_[wildcard.name];
  if (!new_names_.take(now) && count >= reserve_) return false;
  ++count;
  if (known_.size() >= bound::kKnownWildcardNames) known_.erase(known_.begin());
  known_.insert(name);
  return true;
}

std::optional<QueryFilter::Refusal> QueryFilter::check(const Query& query, const Matcher& matcher, const Host& host,
                                                       Time now) {
  if (query.fault != Rcode::kNoError) return Refusal{{query.fault}};
  if (!query.name) return refusal(Rcode::kNxDomain, Reason::kBadName, query.printable_name());
  const Name& name = *query.name;
  const Verdict verdict = matcher.judge(name);
  if (!verdict.allowed()) {
    if (is_routine(query, matcher)) return Refusal{{Rcode::kNxDomain, verdict.reason}};
    return refusal(Rcode::kNxDomain, verdict.reason, name.text(), verdict.rule_text());
  }
  if (!query.family) return Refusal{{Rcode::kNoError}};
  if (!host.reaches(*query.family)) {
    if (host.reaches(Family::kV4) || host.reaches(Family::kV6)) return Refusal{{Rcode::kNoError, Reason::kNoRoute}};
    return refusal(Rcode::kNoError, Reason::kNoRoute, name.text());
  }
  // In this order, so that a flood of invented names does not spend the queries of other rules.
  const Target& target = *verdict.matches.front().target;
  if (target.kind != Target::Kind::kName && !affords(name, target, now)) {
    return refusal(Rcode::kServFail, Reason::kWildcardLimit, name.text(), target.text());
  }
  if (!queries_.take(now)) return refusal(Rcode::kServFail, Reason::kQueryLimit, name.text());
  return std::nullopt;
}

}  // namespace ng
