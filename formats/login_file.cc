#include "formats/login_file.h"

#include <array>
#include <ctime>
#include <nlohmann/json.hpp>

#include "common/error.h"
#include "common/limits.h"
#include "common/text.h"
#include "formats/text_file.h"
#include "io/file.h"

namespace ng {
namespace {

using LoginJson = nlohmann::ordered_json;
using Pointer = LoginJson::json_pointer;
using WallTime = std::chrono::system_clock::time_point;

LoginJson parse_login(const Login& login, std::string_view file) {
  const auto is_shallow = [&](int depth, LoginJson::parse_event_t, LoginJson&) {
    if (depth > bound::kLoginFileDepth) throw Error("{} is nested too deeply for a login file", printable(login.path));
    return true;
  };
  LoginJson json = LoginJson::parse(decode_mixed_text(file), is_shallow, /*allow_exceptions=*/false, true);
  if (!json.is_object())
    throw Error("the login file {} is not a JSON object; log in again, outside the sandbox", printable(login.path));
  return json;
}

// The pointer with a member's name for each `*`. None unless the file has something there.
std::optional<Pointer> locate(const LoginJson& json, const std::string& pattern) try {
  if (pattern.empty()) return std::nullopt;
  const size_t star = (pattern + "/").find("*/");
  Pointer start(pattern.substr(0, star));
  if (star == std::string::npos) return json.contains(start) ? std::optional(start) : std::nullopt;
  const std::string prefix = start.back();
  start.pop_back();
  if (!json.contains(start) || !json[start].is_structured()) return std::nullopt;
  for (const auto& member : json[start].items()) {
    if (!member.key().starts_with(prefix)) continue;
    if (star + 1 == pattern.size()) return start / member.key();
    if (const auto rest = locate(member.value(), pattern.substr(star + 1))) return start / member.key() / *rest;
  }
  return std::nullopt;
} catch (const LoginJson::exception&) {
  throw Error("{} is not a JSON pointer; write it as /outer/inner", printable(pattern));
}

std::string text_at(const LoginJson& json, const std::string& pattern) {
  const auto at = locate(json, pattern);
  return at && json[*at].is_string() ? json[*at].get<std::string>() : "";
}

// Left to itself, the library would take a member whose name is a number for an index, and make an array that long.
LoginJson& made_like(LoginJson& json, const LoginJson& shape, const Pointer& at) {
  if (at.empty()) return json;
  LoginJson& parent = made_like(json, shape, at.parent_pointer());
  if (parent.is_null() && shape[at.parent_pointer()].is_object()) parent = LoginJson::object();
  return parent[Pointer() / at.back()];
}

// Where `shape` has a place for it.
void put(LoginJson& json, const LoginJson& shape, const std::string& pattern, LoginJson value) {
  if (const auto at = locate(shape, pattern)) made_like(json, shape, *at) = std::move(value);
}

void put_tokens(LoginJson& json, const LoginJson& shape, const Login& login, const Tokens& tokens) {
  if (!tokens.access.empty()) put(json, shape, login.access_token, tokens.access);
  if (!tokens.refresh.empty()) put(json, shape, login.refresh_token, tokens.refresh);
  if (!tokens.id.empty()) put(json, shape, login.id_token, tokens.id);
}

std::string text_of_login(const LoginJson& json) {
  return json.dump(2, ' ', false, LoginJson::error_handler_t::replace) + "\n";
}

}  // namespace

bool is_logged_in(const Login& login) {
  if (!is_regular_file(login.path)) return false;
  const std::string file = read_file(login.path, bound::kLoginFileBytes);
  return !trim(file).empty() && !tokens_in(login, file).access.empty();
}

Tokens tokens_in(const Login& login, std::string_view file) {
  const LoginJson json = parse_login(login, file);
  Tokens tokens{text_at(json, login.access_token), text_at(json, login.refresh_token), text_at(json, login.id_token)};
  if (const auto at = locate(json, login.expires_at_ms); at && json[*at].is_number()) {
    constexpr double kLatest = 9e12;  // that the clock can hold
    tokens.expiry = WallTime(milliseconds(static_cast<int64_t>(std::clamp(json[*at].get<double>(), 0.0, kLatest))));
  }
  return tokens;
}

std::string refreshed_file(const Login& login, std::string_view file, const Tokens& fresh, WallTime now) {
  LoginJson json = parse_login(login, file);
  put_tokens(json, json, login, fresh);
  if (fresh.expiry) {
    put(json, json, login.expires_at_ms, std::chrono::floor<milliseconds>(fresh.expiry->time_since_epoch()).count());
  }
  const time_t time = std::chrono::system_clock::to_time_t(now);
  std::tm parts{};
  std::array<char, 32> text{};
  strftime(text.data(), text.size(), "%FT%TZ", gmtime_r(&time, &parts));
  put(json, json, login.refreshed_at, text.data());
  return text_of_login(json);
}

std::string file_of_placeholders(const Login& login, std::string_view file, const Tokens& placeholders) {
  const LoginJson real = parse_login(login, file);
  LoginJson copy = LoginJson::object();
  std::vector<std::string> kept = login.keep;
  kept.insert(kept.end(), {login.expires_at_ms, login.refreshed_at});
  for (const std::string& pattern : kept) {
    if (const auto at = locate(real, pattern)) made_like(copy, real, *at) = real[*at];
  }
  put_tokens(copy, real, login, placeholders);
  return text_of_login(copy);
}

}  // namespace ng
