#include "proxy/graphql/judge.h"

#include <algorithm>

#include "common/text.h"
#include "proxy/graphql/document.h"
#include "proxy/json_body.h"

namespace ng {

Judgement judge_graphql(const Verdict& verdict, const Head& request, std::string_view body,
                        std::span<const Secret* const> secrets) {
  const auto unclear = [](std::string detail) { return Judgement{Refusal{Reason::kCannotJudge, std::move(detail)}}; };
  if (!declares_json(request, "application/json")) return unclear("send it with Content-Type: application/json");
  const auto object = json_object(body);
  if (!object) return unclear("the body is not one JSON object with each member once; a batch is not read");
  for (const auto& member : *object) {
    const std::string& name = member.first;
    const auto swaps = [&](const Secret* secret) { return std::ranges::count(secret->json_fields, name) > 0; };
    // Servers have many names for the id of a stored query, and may prefer it to the text.
    if (name != "query" && name != "variables" && name != "operationName" && std::ranges::none_of(secrets, swaps)) {
      return unclear("the member " + printable(name, 64) + " could name a stored query; leave it out");
    }
  }
  const auto document = string_in(*object, "query");
  if (!document) return unclear("the body has no query");
  const Mutations mutations = mutations_in(*document);
  if (!mutations.flaw.empty()) return unclear(std::string(mutations.flaw));
  Grounds grounds;
  for (const std::string_view field : mutations.fields) {
    if (field == "__typename") continue;
    if (!verdict.lists_mutation(field)) {
      const std::string shown = printable(field, bound::kGraphqlNameBytes);
      return {Refusal{.reason = Reason::kMutationNotAllowed, .detail = shown, .entry = shown}};
    }
    grounds.mutations.emplace(field);
  }
  return {.grounds = std::move(grounds)};
}

}  // namespace ng
