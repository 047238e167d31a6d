#include "proxy/secrets/swap.h"

#include <absl/strings/str_replace.h>

#include <algorithm>
#include <cctype>
#include <cstring>

#include "common/text.h"
#include "policies/request.h"
#include "proxy/secrets/encoding.h"

namespace ng {
namespace {

using Words = std::initializer_list<std::string_view>;

bool is_among(std::string_view name, Words words) {
  return std::ranges::any_of(words, [&](std::string_view word) { return same_field_name(name, word); });
}

bool takes_any_secret(std::string_view field) {
  return is_among(field, {"authorization", "x-api-key", "api-key", "x-goog-api-key", "private-token"});
}

// Other places where a stranger's token would be honoured. No secret goes there unless it names them.
bool is_credential_field(std::string_view field) {
  return is_among(field, {"x-auth-token", "x-access-token", "job-token", "deploy-token", "x-amz-security-token",
                          "x-nuget-apikey", "x-jfrog-art-api", "x-vault-token"});
}
// A lenient server decodes the start of a value even if a malformed escape follows.
bool starts_like_token(std::string_view encoded) {
  constexpr size_t kLongestEncodedPrefix = 48;
  for (size_t size = std::min(encoded.size(), kLongestEncodedPrefix); size > 0; --size) {
    if (const auto start = percent_decode(encoded.substr(0, size))) return !public_prefix(*start).empty();
  }
  return false;
}
bool is_credential_parameter(std::string_view name, std::string_view encoded_value) {
  return is_among(name, {"access_token", "private_token", "job_token", "oauth_token", "api_key", "apikey"}) ||
         (is_among(name, {"key", "token"}) && starts_like_token(encoded_value));
}

bool is_placeholder(std::string_view text, const std::vector<const HeldSecret*>& secrets) {
  return std::ranges::any_of(secrets, [&](const HeldSecret* secret) { return text == secret->placeholder(); });
}

// A placeholder after a few words at most, as in `Bearer X` and `Token token="X"`: no room for a second token.
bool is_ours(std::string_view value, const std::vector<const HeldSecret*>& secrets) {
  if (value.ends_with('"')) value.remove_suffix(1);
  const size_t start = value.find_last_of(" =\"") + 1;
  const auto wordy = [](char c) { return std::isalpha(static_cast<uint8_t>(c)) || (c && std::strchr(" =\"_-", c)); };
  return value.empty() || (start <= 24 && std::ranges::all_of(value.substr(0, start), wordy) &&
                           is_placeholder(value.substr(start), secrets));
}

// Servers take a token from either half of Basic, so the half without the placeholder must not be able to be one.
bool is_our_login(std::string_view login, const std::vector<const HeldSecret*>& secrets) {
  const size_t colon = login.find(':');
  const std::string_view user = login.substr(0, colon);
  const std::string_view password = colon == std::string_view::npos ? "" : login.substr(colon + 1);
  if (is_placeholder(user, secrets)) return is_placeholder(password, secrets) || is_filler_password(password);
  const bool like_token = user.size() >= (public_prefix(user).empty() ? 32 : 20) && user.find('@') == user.npos;
  return !like_token && is_placeholder(password, secrets);
}

std::string as_it_is(const std::string& value) { return value; }

}  // namespace

Swap::Swap(std::vector<HostSecret> host_secrets, bool verified)
    : host_secrets_(std::move(host_secrets)),
      verified_(verified),
      strict_(
          std::ranges::any_of(host_secrets_, [](const HostSecret& each) { return !each.rule->foreign_credentials; })) {}

void Swap::found_foreign(std::string where) {
  if (strict_ && foreign_.empty()) foreign_ = std::move(where);
}

// The secrets that may go in a place; none if it is no place for secrets.
std::optional<Swap::Secrets> Swap::secrets_in(Names names, std::string_view name, bool everyones) const {
  std::optional<Secrets> secrets;
  for (const HostSecret& each : host_secrets_) {
    const auto same = [&](const std::string& own) {
      return own.size() == name.size() && same_field_name(name, lower(own));
    };
    if (!everyones && !std::ranges::any_of(each.rule->*names, same)) continue;
    if (!secrets) secrets.emplace();
    if (each.held) secrets->push_back(each.held);
  }
  return secrets;
}

std::optional<Swap::Secrets> Swap::secrets_in_field(std::string_view name) const {
  return secrets_in(&Secret::headers, name, takes_any_secret(name));
}

template <typename Encode>
std::string Swap::swapped(std::string_view text, const Secrets& secrets, Encode encode) {
  std::string result(text);
  for (const HeldSecret* secret : secrets) {
    if (!verified_ || result.find(secret->placeholder()) == std::string::npos) continue;
    absl::StrReplaceAll({{secret->placeholder(), encode(secret->value())}}, &result);
    if (std::ranges::find(used_, secret->name()) == used_.end()) used_.push_back(secret->name());
  }
  return result;
}

void Swap::field(Field& field, const Secrets& secrets) {
  constexpr std::string_view kBasic = "basic ";
  const std::string_view value = field.value;
  const bool basic = equals_ignoring_case(value.substr(0, kBasic.size()), kBasic) && !is_ours(value, secrets);
  const auto login = basic ? from_base64(trim(value.substr(kBasic.size()))) : std::nullopt;
  if (!(login ? is_our_login(*login, secrets) : is_ours(value, secrets))) {
    found_foreign("in the field " + printable(field.name, 64));
  }
  if (!login) {
    field.value = swapped(value, secrets, as_it_is);
  } else if (const std::string real = swapped(*login, secrets, as_it_is); real != *login) {
    field.value = "Basic " + to_base64(real);
  }
}

void Swap::query(std::string& target) {
  const size_t mark = target.find('?');
  if (mark == std::string::npos) return;
  std::string result = target.substr(0, mark + 1);
  for (std::string_view rest = std::string_view(target).substr(mark + 1); !rest.empty();) {
    const std::string_view pair = rest.substr(0, rest.find_first_of("&;"));
    const size_t equals = std::min(pair.find('='), pair.size());
    const std::string name = from_percent(pair.substr(0, equals));
    const std::string_view encoded = pair.substr(std::min(equals + 1, pair.size()));
    const std::string value = from_percent(encoded);
    const auto secrets = secrets_in(&Secret::query, name, false);
    if (secrets ? !is_ours(value, *secrets)
                : is_credential_parameter(name, encoded) && !is_ours(value, *secrets_in(&Secret::query, name, true))) {
      found_foreign("in the query parameter " + printable(name, 64));
    }
    result += pair.substr(0, equals);
    result += swapped(pair.substr(equals), secrets.value_or(Secrets()), to_percent);
    result += rest.substr(pair.size(), 1);
    rest.remove_prefix(std::min(pair.size() + 1, rest.size()));
  }
  target = std::move(result);
}

void Swap::head(Head& request) {
  if (host_secrets_.empty()) return;
  // A cookie can be a stranger's session. Clients return cookies unasked, so refusing them would break honest ones.
  if (strict_ && !secrets_in_field("cookie")) remove_field(request.fields, "cookie");
  for (Field& each : request.fields) {
    if (const auto secrets = secrets_in_field(each.name)) {
      field(each, *secrets);
    } else if (is_credential_field(each.name) && !is_ours(each.value, *secrets_in(&Secret::headers, "", true))) {
      found_foreign("in the field " + printable(each.name, 64));
    }
  }
  query(request.target);
}

void Swap::trailers(Fields& fields) const {
  if (host_secrets_.empty()) return;
  std::erase_if(fields, [&](const Field& each) {
    return secrets_in_field(each.name) || is_credential_field(each.name) || equals_ignoring_case(each.name, "cookie");
  });
}

bool Swap::wants_json() const {
  return std::ranges::any_of(host_secrets_, [](const HostSecret& each) { return !each.rule->json_fields.empty(); });
}

void Swap::json(std::string& body, bool declared) {
  const auto members = json_members(body);
  if (!members) return unreadable("the body begins like JSON, but is not one JSON object");
  std::string result;
  const char* copied = body.data();
  for (const auto& [name, value] : *members) {
    const auto secrets = secrets_in(&Secret::json_fields, name, false);
    if (!secrets || value == "null") continue;
    const auto text = json_text(value);
    if (!text || !is_ours(*text, *secrets)) found_foreign("in the JSON field " + printable(name, 64));
    if (!text || !declared) continue;
    result.append(copied, value.begin()).append(swapped(value, *secrets, json_content));
    copied = value.end();
  }
  body = result.append(copied, std::string_view(body).end());
}

}  // namespace ng
