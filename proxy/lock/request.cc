#include "proxy/lock/request.h"

#include <fmt/format.h>

#include <algorithm>

#include "common/text.h"
#include "policies/package.h"
#include "proxy/secrets/encoding.h"
#include "proxy/secrets/swap.h"

namespace ng {
namespace {

// Each begins with the type that a client must ask for to get it.
constexpr auto kIndexTypes = std::to_array<std::string_view>({
    "application/vnd.npm.install-v1+json, application/json;q=0.8, */*;q=0.1",
    "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.1",
    "application/json, */*;q=0.1",
    "text/html, */*;q=0.1",
});

bool field_holds(const Head& request, std::string_view name, std::string_view text) {
  const std::string* value = find_field(request.fields, name);
  return value && value->find(text) != std::string::npos;
}

std::string_view types_for(const Head& request) {
  const auto is_asked = [&](std::string_view types) {
    return field_holds(request, "accept", types.substr(0, types.find(',')));
  };
  const auto* found = std::ranges::find_if(kIndexTypes, is_asked);
  return found == kIndexTypes.end() ? "*/*" : *found;
}

// The value in our own spelling, if it is the placeholder in a usual form. A user's name is the first that was sent.
std::optional<std::string> credential_in(std::string_view value, const std::string& placeholder, std::string& user) {
  if (value == placeholder) return placeholder;
  const std::string scheme = lower(value.substr(0, value.find(' ')));
  const std::string_view rest = trim(value.substr(scheme.size()));
  for (const std::string known : {"Bearer", "token", "Basic"}) {
    if (rest == placeholder && scheme == lower(known)) return fmt::format("{} {}", known, placeholder);
  }
  const std::string login = scheme == "basic" ? from_base64(rest).value_or("") : "";
  const size_t colon = std::min(login.find(':'), login.size());
  const std::string_view password = std::string_view(login).substr(std::min(colon + 1, login.size()));
  if (login.substr(0, colon) == placeholder && is_filler_password(password))
    return "Basic " + to_base64(placeholder + lower(login.substr(colon)));
  if (password != placeholder || colon > bound::kUserNameBytes) return std::nullopt;
  if (user.empty()) user = login.substr(0, colon + 1);
  return "Basic " + to_base64(user + placeholder);
}

void add_secret(const Head& request, const Secret& secret, const std::string& placeholder, std::string& user,
                Head& fresh) {
  std::vector<std::string> names = secret.headers;
  names.insert(names.end(), kSecretFields.begin(), kSecretFields.end());
  for (const std::string& name : names) {
    const std::string* value = find_field(request.fields, name);
    const auto credential = value ? credential_in(*value, placeholder, user) : std::nullopt;
    if (credential && !find_field(fresh.fields, name)) fresh.fields.push_back({name, *credential});
  }
  for (const std::string& name : secret.query) {
    const std::string pair = fmt::format("{}={}", name, placeholder);
    if (request.target.find(pair) == std::string::npos || fresh.target.find(pair) != std::string::npos) continue;
    fresh.target += (fresh.target.find('?') == std::string::npos ? '?' : '&') + pair;
  }
}

Refusal unlisted(const LockIndex& lock, const Link& asked, bool reads) {
  const auto package = reads ? package_at(lock, asked) : std::nullopt;
  if (!package) return {Reason::kNotInLock};
  const std::string url = package->url();
  const bool other_file = !package->version.empty() && lock.lists_version(url);
  return {Reason::kNotInLock, std::string(other_file ? kOtherFile : "") + package->text(), url};
}

}  // namespace

std::variant<std::monostate, LockEntry, Refusal> judge_by_lock(const Head& request, const Link& asked,
                                                               const Matcher& matcher, const Verdict& verdict,
                                                               const LockState& state) {
  const LockIndex& lock = matcher.lock();
  if (lock.table().empty() || !verdict.allowed()) return {};
  const bool reads = request.method == "GET" || request.method == "HEAD";
  std::optional<LockEntry> entry = state.find(lock, asked, verdict.locked);
  const bool quiet = entry && entry->kind == LockEntry::Kind::kQuiet;
  if (entry && reads && !quiet) {
    if (request.has_body && request.length != 0) return Refusal{Reason::kBadRequest, "a download has no body"};
    if (entry->digests.empty() || !state.mismatched.contains(entry->package)) return *std::move(entry);
    return Refusal{Reason::kHashMismatch, "an earlier download had other bytes", entry->package};
  }
  if (!verdict.locked || matcher.passes_lock(verdict, request.method, asked)) return {};
  return quiet ? Refusal{.reason = Reason::kNotInLock, .quiet = true} : unlisted(lock, asked, reads);
}

Head fresh_request(const Head& request, const Link& link, const LockEntry& entry, const Matcher& matcher,
                   std::span<const HeldSecret> secrets, LockState& state) {
  const bool file = entry.kind == LockEntry::Kind::kFile;
  const bool gzip = !file && field_holds(request, "accept-encoding", "gzip");
  Head fresh{.method = request.method,
             .scheme = lower(request.scheme),
             .authority = link.authority(),
             .target = entry.target,
             .fields = {{"User-Agent", "namegate"},
                        {"Accept", std::string(file ? "*/*" : types_for(request))},
                        {"Accept-Encoding", gzip ? "gzip" : "identity"}},
             .old_version = request.old_version,
             .keep_alive = request.old_version && request.keep_alive,
             .last = request.last};
  for (const Secret* secret : matcher.secrets_for(link.host, link.port)) {
    const auto held = std::ranges::find(secrets, secret->name, &HeldSecret::name);
    if (held == secrets.end()) continue;
    add_secret(request, *secret, held->placeholder(), state.user_names[secret->name + '@' + link.host.text()], fresh);
  }
  return fresh;
}

}  // namespace ng
