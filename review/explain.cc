#include "review/explain.h"

#include <algorithm>

#include "common/error.h"
#include "common/text.h"
#include "formats/syntax.h"
#include "review/regions.h"

namespace ng {
namespace {

// For "some public address": one from the ranges for documentation, in a family that no address rule covers whole.
Destination stand_in(const Matcher& matcher, Port port) {
  const Address v4 = *Address::parse("192.0.2.1");
  const Address v6 = *Address::parse("2001:db8::1");
  const auto is_covered = [&](const Address& address) {
    const Reason reason = matcher.judge(address, port, AddressClass::kPublic).reason;
    return reason == Reason::kAllowed || reason == Reason::kDenied;
  };
  return {is_covered(v4) && !is_covered(v6) ? v6 : v4, AddressClass::kPublic, port};
}

Explanation explain_port(const Matcher& matcher, const Host& host, const Inquiry& inquiry, Port port) {
  const Target& target = inquiry.target;
  const auto address = target.kind == Target::Kind::kAddresses ? target.prefix.first() : inquiry.resolves_to;
  std::optional<Destination> destination;
  if (address) destination = {*address, host.classify(*address), port};
  const Admission admission = rehearse(matcher, target.name, port, destination, inquiry.scheme);
  Explanation answer{.ports = Ports(port), .verdict = admission.verdict};
  if (admission.action != Admission::Action::kInspect) return answer;
  Verdict& verdict = answer.verdict;
  if (!inquiry.method.empty() && verdict.limits_requests()) {
    const auto path = RequestPath::parse(inquiry.path);
    answer.route = route_of(verdict, inquiry.method, inquiry.path);
    verdict.reason = answer.route.reason;
    const Link link{admission.layer == Layer::kTls, target.name, port, inquiry.path.substr(0, inquiry.path.find('?'))};
    if (verdict.locked && path && !matcher.passes_lock(verdict, inquiry.method, link)) {
      const auto entry = inquiry.method == "GET" || inquiry.method == "HEAD" ? matcher.lock().find(link) : std::nullopt;
      if (!entry || entry->kind == LockEntry::Kind::kQuiet) verdict.reason = Reason::kNotInLock;
    }
    for (const RequestPattern* pattern : patterns_of(verdict)) {
      if (path && !answer.pattern && !answer.route.is_git() && pattern->matches(inquiry.method, *path))
        answer.pattern = pattern;
    }
  }
  if (verdict.allowed() && admission.layer == Layer::kTls) answer.secrets = matcher.secrets_for(target.name, port);
  return answer;
}

}  // namespace

Admission rehearse(const Matcher& matcher, const Name& name, Port port, const std::optional<Destination>& destination,
                   std::string_view scheme) {
  const Destination to = destination ? *destination : stand_in(matcher, port);
  if (name.empty()) {
    Admission admission = admit(matcher, {}, to, {FirstBytes::Kind::kOther, true}, {});
    if (admission.verdict.reason == Reason::kNotPinned) admission.verdict.reason = Reason::kNotAllowed;
    return admission;
  }
  Verdict of_name = matcher.judge(name, port, to.address, to.address_class);
  const bool is_answered = of_name.allowed() || !matcher.reach(name, to.address, to.address_class).ports.empty();
  if (!is_answered) return {.verdict = std::move(of_name), .layer = Layer::kDns};

  const std::array pins{Pin{.name = name, .expiry = Time::max()}};
  const bool plain = scheme == "http" || (scheme.empty() && of_name.verify == Verify::kHost);
  const FirstBytes first =
      plain ? FirstBytes{FirstBytes::Kind::kHttp, true} : FirstBytes{FirstBytes::Kind::kTls, true, name};
  Admission admission = admit(matcher, pins, to, first, {});
  if (plain && admission.action == Admission::Action::kInspect) {
    admission = admit(matcher, pins, to, {FirstBytes::Kind::kHttp, true, name}, {});
  }
  if (admission.verdict.matches.empty()) {
    of_name.reason = admission.verdict.reason;
    admission.verdict = std::move(of_name);
  }
  return admission;
}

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
