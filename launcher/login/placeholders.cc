#include "launcher/login/placeholders.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_join.h>
#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>

#include "common/error.h"
#include "common/socket.h"
#include "io/file.h"
#include "launcher/credentials.h"
#include "proxy/secrets/encoding.h"
#include "proxy/secrets/held.h"

namespace ng {

std::string placeholder_seed(const std::string& path) {
  const std::string action = "keep placeholders in " + path;
  const Fd file(must(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600), action));
  must(flock(file.get(), LOCK_EX), action);  // for two first runs at once
  std::string seed = random_bytes(32);
  const auto size = static_cast<ssize_t>(seed.size());
  if (pread(file.get(), seed.data(), seed.size(), 0) != size) must(write_all(file.get(), seed) ? 0 : -1, action);
  return seed;
}

Tokens login_placeholders(const Login& login, const Tokens& real, const std::string& seed) {
  const auto opaque = [&](const std::string& token, std::string_view kind) {
    constexpr size_t kDigits = 80;
    if (token.empty()) return token;
    return std::string(public_prefix(token)) +
           placeholder_digits(kDigits, fmt::format("{}{} {}", seed, login.secret, kind));
  };
  Tokens placeholders{opaque(real.access, "access"), opaque(real.refresh, "refresh"), opaque(real.id, "id")};
  if (const auto id = parse_jwt(real.id)) {
    std::vector<std::string> claims;
    for (const auto& [name, value] : json_members(id->claims).value_or(std::vector<JsonMember>())) {
      if (std::ranges::count(login.id_token_claims, name) > 0)
        claims.push_back(fmt::format(R"("{}":{})", json_content(name), value));
    }
    placeholders.id = fmt::format("{}.{}.{}", absl::WebSafeBase64Escape(R"({"alg":"RS256","typ":"JWT"})"),
                                  absl::WebSafeBase64Escape("{" + absl::StrJoin(claims, ",") + "}"), placeholders.id);
  }
  return placeholders;
}

}  // namespace ng
