#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ng {

// A JSON file in which a program keeps the user's login.
struct Login {
  std::string secret;  // that stands for the access token in the policy
  std::string path;
  // JSON pointers (RFC 6901), in which `START*` is the first member that is named so and has the rest.
  // All but the first may be empty.
  std::string access_token;
  std::string refresh_token;
  std::string id_token;
  std::string expires_at_ms;
  std::string refreshed_at;                  // as in RFC 3339
  std::vector<std::string> keep;             // pointers to what else the sandbox's copy has
  std::vector<std::string> id_token_claims;  // that its ID token has
  std::string token_url;
};

// Each is empty if there is none.
struct Tokens {
  std::string access;
  std::string refresh;
  std::string id;
  std::optional<std::chrono::system_clock::time_point> expiry;
};

// All of these throw Error if the file is no JSON object, and never quote it.

bool is_logged_in(const Login& login);  // whether the file is there, and has an access token
Tokens tokens_in(const Login& login, std::string_view file);
// The file after a refresh. It keeps the tokens for which there is no new one, and all else.
std::string refreshed_file(const Login& login, std::string_view file, const Tokens& fresh,
                           std::chrono::system_clock::time_point now);
// The sandbox's copy: the placeholders, the times and what the login says to keep.
std::string file_of_placeholders(const Login& login, std::string_view file, const Tokens& placeholders);

}  // namespace ng
