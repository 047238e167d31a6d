#include "proxy/request_filter.h"

#include <fmt/format.h>

#include <algorithm>

#include "common/text.h"

namespace ng {
namespace {

// A missing port is forgiven, since it cannot name another service.
std::optional<Refusal> read_authority(std::string_view authority, uint16_t port, Name& host) {
  const size_t colon = authority.find(':');
  const auto name = Name::parse(authority.substr(0, colon));
  if (!name || Address::parse(name->text())) return Refusal{Reason::kBadName, "Host: " + printable(authority)};
  host = *name;
  if (colon != std::string_view::npos && parse_number(authority.substr(colon + 1)) != port) {
    return Refusal{Reason::kWrongHost, fmt::format("Host: {}, sent to port {}", printable(authority), port)};
  }
  return std::nullopt;
}

}  // namespace

bool overrides_request(const Field& field) {
  return std::ranges::any_of(
      std::initializer_list<std::string_view>{"x-http-method-override", "x-http-method", "x-method-override",
                                              "x-original-url", "x-rewrite-url", "x-forwarded-host"},
      [&](std::string_view name) { return same_field_name(field.name, name); });
}

std::optional<Refusal> check_host(Head& request, bool tls, uint16_t port, Name& host) {
  if (auto refusal = read_authority(request.authority, port, host)) return refusal;
  if (equals_ignoring_case(request.method, "connect"))
    return Refusal{Reason::kBadRequest, "CONNECT would open a tunnel"};
  const std::string_view scheme = tls ? "https" : "http";
  if (!request.scheme.empty() && !equals_ignoring_case(request.scheme, scheme)) {
    return Refusal{Reason::kBadRequest, "the scheme is not the connection's"};
  }
  std::string& target = request.target;
  if (target.starts_with('/') || (target == "*" && request.method == "OPTIONS")) return std::nullopt;

  const size_t start = scheme.size() + 3;
  if (!equals_ignoring_case(std::string_view(target).substr(0, start), std::string(scheme) + "://")) {
    return Refusal{Reason::kBadRequest, "the target is neither a path nor a URL of the connection's scheme"};
  }
  const size_t path = std::min(target.find_first_of("/?", start), target.size());
  Name in_url;
  if (read_authority(std::string_view(target).substr(start, path - start), port, in_url) || in_url != host) {
    return Refusal{Reason::kWrongHost, "the URL names " + printable(target.substr(start, path - start))};
  }
  target.replace(0, path, target[path] == '/' ? "" : "/");
  return std::nullopt;
}

std::optional<Refusal> check_request(Head& request, const Verdict& verdict) {
  if (!verdict.allowed()) return Refusal{verdict.reason};
  if (!verdict.limits_requests()) return std::nullopt;
  const auto path = RequestPath::parse(request.target);
  if (!path) return Refusal{Reason::kBadPath};
  request.target = without_lone_dots(request.target);
  if (!verdict.allows_request(request.method, *path)) return Refusal{Reason::kRequestNotAllowed};
  if (request.has_body && request.length != 0 && (request.method == "GET" || request.method == "HEAD")) {
    return Refusal{Reason::kBadRequest, "a download has no body"};
  }
  const auto found = std::ranges::find_if(request.fields, overrides_request);
  if (found != request.fields.end()) return Refusal{Reason::kBadRequest, found->name + " could change its meaning"};
  return std::nullopt;
}

Message answer_for(const Refusal& refusal, const Name& host, bool with_body) {
  using enum Reason;
  const bool origins_fault = refusal.reason == kDialFailed || refusal.reason == kBadCertificate ||
                             refusal.reason == kBadResponse || refusal.reason == kUpstreamFailed ||
                             refusal.reason == kNoSecret;
  const bool names_package = refusal.reason == kNotInLock && !refusal.detail.empty();
  const std::string phrase =
      fmt::format("{}: {}", origins_fault ? "Bad Gateway at namegate" : "Forbidden by namegate",
                  names_package ? refusal.detail + " is not in the lock file" : meaning(refusal.reason));
  const std::string body = fmt::format("{}\nreason: {}\n{}{}", phrase, text_of(refusal.reason),
                                       host.empty() ? "" : "host: " + host.text() + "\n",
                                       refusal.detail.empty() ? "" : "detail: " + refusal.detail + "\n");
  Message answer{.body = Buffer(with_body ? body : ""), .ended = true};
  answer.heads.push_back({.status = origins_fault ? 502 : 403,
                          .phrase = phrase,
                          .fields = {{"Content-Type", "text/plain"},
                                     {"X-Content-Type-Options", "nosniff"},
                                     {"Cache-Control", "no-store"},
                                     {"Namegate-Reason", std::string(text_of(refusal.reason))}},
                          .length = body.size(),
                          .has_body = with_body,
                          .last = true});
  return answer;
}

}  // namespace ng
