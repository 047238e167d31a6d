#include "launcher/login/refresher.h"

#include <sys/stat.h>

#include "common/error.h"
#include "common/text.h"
#include "formats/text_file.h"
#include "io/file.h"
#include "launcher/login/store.h"
#include "launcher/provision.h"
#include "proxy/secrets/encoding.h"
#include "proxy/secrets/parameters.h"
#include "proxy/secrets/scrubber.h"

namespace ng {
namespace {

using WallClock = std::chrono::system_clock;

std::string parameter(const Fields& answer, std::string_view name) {
  const std::string* value = find_field(answer, name);
  return value && *value != "null" && is_printable(*value) ? *value : "";
}

Tokens tokens_of(const Fields& answer) {
  Tokens tokens{parameter(answer, "access_token"), parameter(answer, "refresh_token"), parameter(answer, "id_token")};
  const std::string lifetime = parameter(answer, "expires_in");
  constexpr uint64_t kCentury = 100ULL * 365 * 24 * 3600;
  if (const auto count = parse_number(lifetime.substr(0, lifetime.find('.'))))
    tokens.expiry = WallClock::now() + seconds(std::min(*count, kCentury));
  return tokens;
}

// The file as it is now or as it was, if the user's program is half-way through writing it, or has cleared the token
// that we have just spent.
std::string latest(const Login& login, const LoginStore& store, const std::string& before) try {
  const std::string file = store.read();
  return tokens_in(login, file).refresh.empty() ? before : file;
} catch (const Error&) {
  if (!is_regular_file(login.path)) throw Error("you have logged out, and {} is gone", login.path);
  return before;
}

}  // namespace

Refresher::Refresher(Login login, Link token_url, Tokens tokens, Tokens placeholders,
                     std::vector<std::string> upstream_ca)
    : login_(std::move(login)),
      token_url_(std::move(token_url)),
      tokens_(std::move(tokens)),
      placeholders_(std::move(placeholders)),
      upstream_ca_(std::move(upstream_ca)) {}

void Refresher::take(Tokens tokens) {
  check_secret_value(login_.secret, tokens.access);
  if (tokens.access != tokens_.access) unclaimed_until_ = Clock::now() + bound::kRefreshSharing;
  tokens_ = std::move(tokens);
}

bool Refresher::follow_file() try {
  struct stat status{};
  if (stat(login_.path.c_str(), &status) != 0) return false;
  std::string version =
      fmt::format("{} {} {} {}", status.st_ino, status.st_size, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
  if (std::exchange(file_version_, version) == version) return false;
  const std::string before = tokens_.access;
  take(tokens_in(login_, read_file(login_.path, bound::kLoginFileBytes)));
  return tokens_.access != before;
} catch (const Error&) {
  return false;  // it is being written; if not, a refresh will say what is wrong
}

RefreshResult Refresher::refresh(const RefreshOrder& order, Fd origin) try {
  return refresh_or_throw(order, std::move(origin));
} catch (const Error& error) {
  const std::string why = fmt::format("the login was not refreshed: {}", error.what());
  return {tokens_.access, "502",
          R"({"error":"temporarily_unavailable","error_description":"namegate could not refresh the login"})", why};
}

RefreshResult Refresher::refresh_or_throw(const RefreshOrder& order, Fd origin) {
  LoginStore store(login_);
  const std::string file = store.read();
  take(tokens_in(login_, file));
  const bool is_valid = !tokens_.expiry || *tokens_.expiry > WallClock::now();
  if (Clock::now() < unclaimed_until_ && is_valid) return success(order.scope);

  const std::string spent = tokens_.refresh;
  if (spent.empty()) throw Error("{} has no refresh token; log in again, outside the sandbox", login_.path);
  if (!refreshes_.take(Clock::now(), bound::kSecondsPerRefresh)) throw Error("the sandbox asks too often");
  OriginTrust trust;
  trust.set_roots(read_origin_roots(upstream_ca_));
  store.reserve();
  const TokenResponse response = request_tokens(std::move(origin), trust, token_url_, order, spent);

  // The program itself, run outside, knows nothing of our lock. If it has refreshed or logged in since, that stands.
  const std::string now = latest(login_, store, file);
  if (Tokens theirs = tokens_in(login_, now); theirs.refresh != spent) {
    take(std::move(theirs));
    return success(order.scope);
  }
  if (response.status / 100 != 2) return refusal_by_host(response, spent);
  const std::string text(trim(decode_mixed_text(response.body)));
  const Fields answer = parameters_in(text, text.starts_with('{')).value_or(Fields());
  const Tokens fresh = tokens_of(answer);
  const std::string saved = refreshed_file(login_, now, fresh, WallClock::now());
  if (!fresh.access.empty() || !fresh.refresh.empty()) store.save(saved);
  if (fresh.access.empty()) throw Error("the answer of {} has no access token", token_url_.host.text());
  Tokens tokens = tokens_in(login_, saved);
  tokens.expiry = fresh.expiry;
  take(std::move(tokens));
  const std::string scope = parameter(answer, "scope").substr(0, bound::kRefreshFieldBytes);
  return success(scope.empty() ? order.scope : scope);
}

// Of the host's answer only the lifetime and the scope get in: any other field might be a credential.
RefreshResult Refresher::success(const std::string& scope) {
  unclaimed_until_ = {};
  std::string body = R"({"token_type":"Bearer")";
  for (const auto& [name, value] : Fields{{"access_token", placeholders_.access},
                                          {"refresh_token", placeholders_.refresh},
                                          {"id_token", placeholders_.id},
                                          {"scope", scope}}) {
    if (!value.empty()) body += fmt::format(R"(,"{}":"{}")", name, json_content(value));
  }
  if (tokens_.expiry)
    body += fmt::format(R"(,"expires_in":{})", std::chrono::ceil<seconds>(*tokens_.expiry - WallClock::now()).count());
  return {tokens_.access, "200", body + "}"};
}

// The client learns from the error whether to try again.
RefreshResult Refresher::refusal_by_host(const TokenResponse& response, const std::string& spent) const {
  const HeldSecret refresh_token({"", placeholders_.refresh, spent});
  const HeldSecret access_token({"", placeholders_.access, tokens_.access});
  std::string body = "{";
  for (const auto& [name, value] : json_members(trim(response.body)).value_or(std::vector<JsonMember>())) {
    if (body.size() + value.size() > bound::kLoginBytes) continue;
    if (name == "error" || name == "error_description" || name == "code" || name == "message")
      body += fmt::format(R"({}"{}":{})", body.size() > 1 ? "," : "", name, value);
  }
  Scrubber({&refresh_token, &access_token}).scrub(body);
  const bool is_final = response.status == 400 || response.status == 401;
  return {tokens_.access, std::to_string(response.status >= 400 ? response.status : 502), body + "}",
          fmt::format("the login was not refreshed: {} answered {}{}", token_url_.host.text(), response.status,
                      is_final ? "; log in again, outside the sandbox" : "")};
}

}  // namespace ng
