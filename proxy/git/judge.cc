#include "proxy/git/judge.h"

#include <algorithm>

#include "common/text.h"
#include "proxy/git/commands.h"
#include "proxy/json_body.h"

namespace ng {
namespace {

// Notes the pattern that allows the ref, if one does.
bool allows_ref(const Route& route, std::string_view ref, Grounds& grounds) {
  const auto found = std::ranges::find_if(route.refs, [&](const GitPattern* each) { return each->matches(ref); });
  if (found != route.refs.end()) grounds.refs.insert(**found);
  return found != route.refs.end();
}

Refusal missing_entry(Reason reason, const std::string& entry) {
  const std::string shown = printable(entry, 2 * bound::kGitNameBytes + 1);
  return {.reason = reason, .detail = shown, .entry = shown};
}

// git prints no reason for a 403 to its POST, but does print those of a report.
Judgement with_report(Refusal refusal, const PushCommands& push, std::vector<std::string> reasons) {
  if (!push.asks_for("report-status") && !push.asks_for("report-status-v2")) return {std::move(refusal)};
  const bool unjudged = refusal.reason == Reason::kCannotJudge;
  const std::string failure = unjudged ? "namegate: " + refusal.detail : "";
  for (std::string& reason : reasons) {
    if (reason.empty()) reason = unjudged ? failure : "namegate: another ref of this push is refused";
  }
  refusal.reply = {200, "application/x-git-receive-pack-result", refusal_report(push, reasons, failure), true};
  return {std::move(refusal)};
}

std::string_view flaw_of(const PushCommands& push, const Route& route, BodyStart body) {
  if (!push.flaw.empty()) return push.flaw;
  if (push.size == 0 && body.bytes.size() <= bound::kJudgedBodyBytes) return "the push ends within its list of refs";
  if (push.size == 0 || push.commands.size() * route.refs.size() > bound::kRefComparisons) {
    return "the push has too many refs; push fewer at a time";
  }
  return push.commands.empty() && body.bytes != "0000" ? "the push has data, but no refs" : "";
}

}  // namespace

Judgement judge_push(const Route& route, BodyStart body) {
  const PushCommands push = read_commands(body.bytes.substr(0, bound::kJudgedBodyBytes));
  // Before a large push git sends an empty list, to learn whether it has to log in. Only the end shows that it is that.
  const bool undecided = push.size == 0 || body.bytes == "0000";
  if (undecided && !body.whole && body.bytes.size() <= bound::kJudgedBodyBytes) {
    // Twice as much, so that a list that trickles in is not read over and over.
    return {.wanted = std::min(2 * body.bytes.size(), bound::kJudgedBodyBytes) + 1, .grounds = Grounds()};
  }
  std::vector<std::string> reasons(push.commands.size());
  if (const std::string_view flaw = flaw_of(push, route, body); !flaw.empty()) {
    return with_report({Reason::kCannotJudge, std::string(flaw)}, push, std::move(reasons));
  }
  Grounds grounds;
  std::optional<Refusal> refusal;
  for (size_t i = 0; i < reasons.size(); ++i) {
    const auto [ref, deletes] = push.commands[i];
    if (!deletes && allows_ref(route, ref, grounds)) continue;
    reasons[i] =
        deletes ? "namegate: git_push allows no deletes" : "namegate: the policy's git_push does not list this ref";
    if (refusal) continue;
    refusal = deletes ? Refusal{Reason::kPushNotAllowed, "it deletes " + printable(ref)}
                      : missing_entry(Reason::kPushNotAllowed, route.repository + ":" + std::string(ref));
  }
  if (refusal) return with_report(*std::move(refusal), push, std::move(reasons));
  return {.grounds = std::move(grounds)};
}

Judgement judge_lfs_batch(const Route& route, const Head& request, std::string_view body) {
  const auto object = declares_json(request, "application/vnd.git-lfs+json") ? json_object(body) : std::nullopt;
  const auto operation = object ? string_in(*object, "operation") : std::nullopt;
  if (operation == "download") {
    if (!route.may_fetch) return {missing_entry(Reason::kFetchNotAllowed, route.repository)};
    return {.grounds = Grounds{.fetch = true}};
  }
  if (operation != "upload")
    return {Refusal{Reason::kCannotJudge, "an LFS batch is one JSON object, for an upload or a download"}};
  if (route.refs.empty()) return {missing_entry(Reason::kPushNotAllowed, route.repository)};
  // git-lfs uploads before git pushes. Where it says for which ref, the objects of a push that will be refused stay
  // here.
  const auto described = object->contains("ref") ? json_object(object->at("ref")) : std::nullopt;
  const std::string ref = described ? string_in(*described, "name").value_or("") : "";
  if (!is_ref_name(ref)) return {.grounds = Grounds{.refs = {*route.refs.front()}}};
  Grounds grounds;
  if (!allows_ref(route, ref, grounds)) return {missing_entry(Reason::kPushNotAllowed, route.repository + ":" + ref)};
  return {.grounds = std::move(grounds)};
}

}  // namespace ng
