#include "review/explain.h"

#include <algorithm>

#include "common/error.h"
#include "common/text.h"
#include "formats/syntax.h"
#include "review/regions.h"

namespace ng {
namespace {

Explanation explain_port(const Matcher& matcher, const Host& host, const Inquiry& inquiry, Port port) {
  Explanation answer{.ports = Ports(port)};
  Verdict& verdict = answer.verdict;
  const Target& target = inquiry.target;
  if (target.kind == Target::Kind::kAddresses) {
    verdict = matcher.judge(target.prefix.first(), port, host.classify(target.prefix.first()));
    return answer;
  }
  const auto& address = inquiry.resolves_to;
  verdict =
      address ? matcher.judge(target.name, port, *address, host.classify(*address)) : matcher.judge(target.name, port);
  if (!verdict.allowed()) return answer;
  if (inquiry.scheme == "http" && verdict.verify == Verify::kSni) verdict.reason = Reason::kNotTls;
  if (inquiry.scheme == "https" && verdict.verify == Verify::kHost) verdict.reason = Reason::kBadRequest;
  if (verdict.allowed() && !inquiry.method.empty() && verdict.limits_requests()) {
    const auto path = RequestPath::parse(inquiry.path);
    if (!path) verdict.reason = Reason::kBadPath;
    if (path && !verdict.allows_request(inquiry.method, *path)) verdict.reason = Reason::kRequestNotAllowed;
    for (const RequestPattern* pattern : patterns_of(verdict)) {
      if (path && !answer.pattern && pattern->matches(inquiry.method, *path)) answer.pattern = pattern;
    }
  }
  const bool may_be_tls =
      port.protocol == Protocol::kTcp && inquiry.scheme != "http" && verdict.verify != Verify::kHost;
  if (verdict.allowed() && may_be_tls) answer.secrets = matcher.secrets_for(target.name, port);
  return answer;
}

}  // namespace

Inquiry Inquiry::parse(std::string_view text) {
  Inquiry inquiry;
  text = trim(text);
  const size_t mark = text.find("://");
  if (mark != std::string_view::npos) {
    const size_t space = text.rfind(' ', mark);
    const size_t start = space == std::string_view::npos ? 0 : space + 1;
    const size_t end = std::min(text.find_first_of("/?#", mark + 3), text.size());
    inquiry.method = start ? parse_pattern(std::string(text.substr(0, start)) + "/").method() : "GET";
    inquiry.scheme = lower(text.substr(start, mark - start));
    inquiry.path = text.substr(end, text.find('#', end) - end);
    if (!inquiry.path.starts_with('/')) inquiry.path.insert(0, "/");
    text = text.substr(start, end - start);
  }
  inquiry.target = parse_target(text);
  const Target& target = inquiry.target;
  if (target.kind == Target::Kind::kWildcard || target.prefix.first() != target.prefix.last()) {
    throw Error("{} is many hosts, whose verdicts can differ; ask about one of them", target.host_text());
  }
  return inquiry;
}

std::vector<Explanation> explain(const Matcher& matcher, const Host& host, const Inquiry& inquiry) {
  std::vector<Explanation> answers;
  for (const Ports::Range& range : inquiry.target.ports.ranges()) {
    for (int number = range.first; number <= range.last; ++number) {
      Explanation next = explain_port(matcher, host, inquiry, {static_cast<uint16_t>(number), range.protocol});
      const auto same = [&](const Explanation& other) {
        return other.verdict.reason == next.verdict.reason && other.verdict.verify == next.verdict.verify &&
               other.secrets == next.secrets &&
               std::ranges::equal(other.verdict.matches, next.verdict.matches, {}, &Match::target, &Match::target);
      };
      const auto found = std::ranges::find_if(answers, same);
      if (found == answers.end()) {
        answers.push_back(std::move(next));
      } else {
        found->ports = found->ports | next.ports;
      }
    }
  }
  return answers;
}

}  // namespace ng
