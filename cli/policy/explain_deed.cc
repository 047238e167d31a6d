#include "cli/policy/explain_deed.h"

#include "common/error.h"
#include "common/text.h"
#include "formats/syntax.h"
#include "proxy/request_filter.h"

namespace ng {

void Deed::shape(Inquiry& inquiry) {
  const int asked = static_cast<int>(fetch) + static_cast<int>(!ref.empty()) + static_cast<int>(!mutation.empty());
  if (asked == 0) return;
  if (asked > 1) throw Error("--git-fetch, --git-push and --mutation each ask a question; give one");
  if (inquiry.scheme.empty() || inquiry.path == "/") {
    throw Error("name the repository or endpoint by its whole URL, like {}",
                mutation.empty() ? "https://github.com/acme/app" : "https://api.github.com/graphql");
  }
  inquiry.method = "POST";
  if (!mutation.empty()) {
    mutation = parse_mutation(mutation);
    if (!inquiry.path.ends_with("/graphql")) throw Error("--mutation takes a URL whose path ends in /graphql");
    return;
  }
  parse_repository(inquiry.path);
  if (!fetch && !ref.starts_with("refs/")) ref.insert(0, "refs/heads/");
  if (!fetch && !is_ref_name(ref))
    throw Error("\"{}\" is no name that git gives a ref; write one like main", printable(ref));
  if (inquiry.path.ends_with('/')) inquiry.path.pop_back();
  inquiry.path += fetch ? "/git-upload-pack" : "/git-receive-pack";
}

void Deed::judge(const Inquiry& inquiry, Explanation& answer) const {
  if (!has_body() || !answer.verdict.allowed() || !answer.route.needs_body()) return;
  const std::string command = fmt::format("{0:0>40} {0:1>40} {1}{2}report-status", "", ref, '\0');
  const std::string body = ref.empty() ? fmt::format(R"({{"query": "mutation {{ {} }}"}})", mutation)
                                       : fmt::format("{:04x}{}0000", command.size() + 4, command);
  Head request{.method = inquiry.method, .target = inquiry.path, .has_body = true};
  request.fields.push_back(
      {"Content-Type", ref.empty() ? "application/json" : "application/x-git-receive-pack-request"});
  const auto refusal = judge_request(request, answer.verdict, {body, true}).refusal;
  if (!refusal) return;
  answer.verdict.reason = refusal->reason;
  answer.route.detail = refusal->detail;
  answer.route.entry = refusal->entry;
  answer.secrets.clear();
}

void Deed::name_entry(const Inquiry& inquiry, Event& block) const {
  // A first `git_fetch` would take the say on fetches from a host's `requests`.
  const bool is_shut = block.reason == Reason::kNotAllowed || block.reason == Reason::kWrongPort;
  const bool is_unlisted = block.reason == Reason::kRequestNotAllowed || block.reason == Reason::kPushNotAllowed;
  if (!(is_shut && (fetch || has_body())) && !(is_unlisted && has_body())) return;
  block.reason = fetch ? Reason::kFetchNotAllowed : ref.empty() ? Reason::kMutationNotAllowed : Reason::kPushNotAllowed;
  block.entry = mutation;
  if (mutation.empty())
    block.entry = parse_repository(inquiry.path.substr(0, inquiry.path.rfind('/'))).text + (fetch ? "" : ":" + ref);
}

}  // namespace ng
