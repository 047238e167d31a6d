#include "launcher/credentials.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_join.h>
#include <fmt/format.h>
#include <openssl/pem.h>

#include <algorithm>

#include "common/cursor.h"
#include "common/socket.h"
#include "common/text.h"
#include "launcher/bio_bytes.h"
#include "launcher/sha256.h"
#include "proxy/secrets/encoding.h"
#include "proxy/secrets/held.h"

namespace ng {
namespace {

// A JWT's header or claims, with only what clients need to handle the token: its kind, its times, who made it and for
// whom. Whose it is, and any private claim, stay hidden. Spaces keep the length.
std::string stand_in_for(const std::string& json, bool renewed, const std::string& seed) {
  constexpr uint64_t kYear = 365ULL * 24 * 3600;
  std::vector<std::string> members;
  for (const auto& [name, value] : json_members(json).value_or(std::vector<JsonMember>())) {
    const auto is = [&key = name](std::string_view names) { return std::ranges::count(split(names, ' '), key) > 0; };
    const auto expiry = is("exp") && renewed ? parse_number(value.substr(0, value.find('.'))) : std::nullopt;
    if (expiry) {
      members.push_back(fmt::format("\"exp\":{}", *expiry + kYear));
    } else if (is("alg typ exp nbf iat iss aud")) {
      members.push_back(fmt::format("\"{}\":{}", name, value));
    } else if (is("kid sub jti") && json_text(value)) {
      members.push_back(fmt::format("\"{}\":\"{}\"", name, placeholder_digits(value.size() - 2, seed + name)));
    }
  }
  std::string text = "{" + absl::StrJoin(members, ",");
  text.resize(std::max(text.size(), json.size() - 1), ' ');
  return absl::WebSafeBase64Escape(text + "}");
}

}  // namespace

std::optional<std::vector<Name>> terminated_names(const Policy& policy) {
  // A locked download can be redirected to any host that is allowed, or granted.
  if (!policy.lock.empty() || policy.terminates_any) return std::nullopt;
  std::vector<Target> targets;
  for (const Secret& secret : policy.secrets) targets.insert(targets.end(), secret.hosts.begin(), secret.hosts.end());
  for (const Rule& rule : policy.rules) {
    if (rule.limits_requests()) targets.insert(targets.end(), rule.targets.begin(), rule.targets.end());
  }
  std::vector<Name> names;
  for (const Target& target : targets) {
    if (target.kind == Target::Kind::kAnyName) return std::nullopt;
    if (!target.name.empty()) names.push_back(target.name);
  }
  std::ranges::sort(names);
  names.erase(std::unique(names.begin(), names.end()), names.end());
  return names;
}

Authority make_authority(const std::optional<std::vector<Name>>& names) {
  std::string constraints = "critical,excluded;IP:0.0.0.0/0.0.0.0,excluded;IP:::/::";
  if (names) {
    for (const Name& name : *names) constraints += ",permitted;DNS:" + name.text();
    if (names->empty()) constraints += ",permitted;DNS:invalid";
  }
  const Key key = make_key();
  // Nested sandboxes trust two of these at once, and verifiers look a CA up by its name.
  const std::string name = fmt::format("namegate sandbox CA {:08x}", Cursor(random_bytes(4)).number(4));
  const Certificate certificate = make_certificate(name, key.get(), 3650,
                                                   {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                                                    {NID_key_usage, "critical,keyCertSign,cRLSign"},
                                                    {NID_name_constraints, constraints}},
                                                   nullptr, key.get());
  return {written_by([&](BIO* bio) { return PEM_write_bio_X509(bio, certificate.get()); }), written_by([&](BIO* bio) {
            return PEM_write_bio_PrivateKey(bio, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
          })};
}

std::string placeholder_digits(size_t count, std::string_view seed) {
  std::string digits;
  while (digits.size() < count) digits += sha256_hex(fmt::format("{} {}", seed, digits.size()));
  return digits.substr(0, count);
}

std::string make_placeholder(std::string_view value, bool renewed, std::string seed) {
  if (seed.empty()) seed = random_bytes(32);
  constexpr size_t kLeastDigits = 24;
  const auto token = parse_jwt(value);
  if (!token) {
    const std::string prefix(public_prefix(value));
    return prefix + placeholder_digits(std::max(kLeastDigits, value.size() - prefix.size()), seed);
  }
  // A last `A` has no bits to spare, which strict decoders insist on.
  return stand_in_for(token->header, renewed, seed) + "." + stand_in_for(token->claims, renewed, seed) + "." +
         placeholder_digits(std::max(kLeastDigits, token->signature.size()) - 1, seed) + "A";
}

}  // namespace ng
