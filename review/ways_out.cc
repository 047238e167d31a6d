#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "common/error.h"
#include "common/text.h"
#include "policies/remedy.h"
#include "review/explain.h"
#include "review/lint.h"
#include "review/preset_risks.h"
#include "review/regions.h"
#include "review/request_kinds.h"

namespace ng {
namespace {

constexpr std::string_view kLockedWay = "The choice, order and timing of requests for what the lock files list";

std::string bounds_of(const Verdict& verdict, bool own_account) {
  const std::string account = own_account ? ", with the sandbox's own secret or none" : "";
  uint64_t budget = kUnlimited;
  for (const Match& match : verdict.matches) budget = std::min(budget, match.rule->max_upload.value_or(kUnlimited));
  return budget == kUnlimited ? account : fmt::format("{}, up to {}", account, size_text(budget));
}

// `patterns` are those of the verdict that the lock leaves as they are.
std::string way_of(const Verdict& verdict, const std::vector<const RequestPattern*>& patterns, bool own_account) {
  const auto reads = [](const RequestPattern* each) { return each->method() == "GET" || each->method() == "HEAD"; };
  std::string how;
  if (!patterns.empty()) {
    how = std::ranges::all_of(patterns, reads) ? "What fits in the URL and headers of a read"
                                               : "Any data, in the requests that the rules list";
  } else if (own_account) {
    how = "Any data, in any request";
  } else {
    how = verdict.verify == Verify::kAddress ? "Any data, to whatever answers at the address"
                                             : "Any data, to the host or (inside TLS) another site on its server";
  }
  return how + bounds_of(verdict, own_account);
}

std::vector<std::string> keyed_ways(const Verdict& verdict, bool own_account) {
  std::vector<std::string> ways;
  const auto add = [&](auto Rule::* key, std::string_view how, std::string_view caveat) {
    std::set<std::string> entries;
    for (const Match& match : verdict.matches)
      std::ranges::move(entry_texts(match.rule->*key), std::inserter(entries, entries.end()));
    if (entries.empty()) return;
    ways.push_back(fmt::format("{} {}{}{}", how, fmt::join(entries, ", "), bounds_of(verdict, own_account), caveat));
  };
  add(&Rule::git_fetch, "What fits in the requests of a fetch from", "");
  add(&Rule::git_push, "Any data, in a push to",
      ". A force push passes too, and a pushed workflow runs outside the sandbox");
  add(&Rule::graphql_mutations, "Any data, in the mutations",
      ". Only the token's scope ties a mutation, or a query, to a repository");
  return ways;
}

}  // namespace

std::vector<WayOut> ways_out(const Policy& policy) {
  const uint64_t names = policy.limits.wildcard_names;
  const std::string in_labels =
      names == kUnlimited
          ? "Data in the labels of lookups, without limit"
          : fmt::format("Data in the labels of lookups: {} of the longest names at once, then one a second", names);
  std::map<std::string, std::set<std::string>> ways;
  for (const std::string& phase : phases_of({&policy})) {
    const Matcher matcher(policy, phase);
    for_each_region({&policy}, [&](const Region& region) {
      if (const Verdict lookup = matcher.judge(region.name); lookup.allowed()) {
        for (const Match& match : lookup.matches) {
          for (const RecordType type : match.rule->records) {
            ways[fmt::format("Data by DNS: in, as {} records; out, in the names that are asked", text_of(type))].insert(
                region.host.host_text());
          }
        }
      }
      for (const Ports::Range& slice : region.slices) {
        const Port port = first_port(slice);
        std::optional<Destination> to;
        if (!region.is_named()) to = {region.address, AddressClass::kPublic, port};
        const Verdict verdict = rehearse(matcher, region.name, port, to).verdict;
        if (!verdict.allowed()) continue;
        const bool own_account = region.is_named() && port.protocol == Protocol::kTcp &&
                                 matcher.refuses_foreign_credentials(region.name, port);
        auto patterns = patterns_of(verdict);
        if (verdict.locked) {
          std::erase_if(patterns, [&](const auto* each) { return !matcher.lock().is_apart(*each, region.name, port); });
          ways[std::string(kLockedWay) + (own_account ? ", and one user name beside a secret" : "")].insert(
              region.host.host_text());
        }
        for (const std::string& how : keyed_ways(verdict, own_account)) ways[how].insert(region.host.host_text());
        if (!verdict.limits_requests() || !patterns.empty())
          ways[way_of(verdict, patterns, own_account)].insert(region.host.host_text());
        if (region.is_named() && region.host.kind != Target::Kind::kName)
          ways[in_labels].insert(region.host.host_text());
      }
    });
  }
  std::vector<WayOut> all;
  all.reserve(ways.size());
  for (const auto& [how, hosts] : ways) all.push_back({how, {hosts.begin(), hosts.end()}});
  std::ranges::move(preset_risks(policy), std::back_inserter(all));
  return all;
}

}  // namespace ng
