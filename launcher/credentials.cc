#include "launcher/credentials.h"

#include <fmt/format.h>
#include <openssl/pem.h>

#include <algorithm>

#include "common/cursor.h"
#include "common/socket.h"
#include "launcher/bio_bytes.h"
#include "proxy/secrets/held.h"

namespace ng {

std::optional<std::vector<Name>> terminated_names(const Policy& policy) {
  std::vector<Target> targets;
  for (const Secret& secret : policy.secrets) targets.insert(targets.end(), secret.hosts.begin(), secret.hosts.end());
  for (const Rule& rule : policy.rules) {
    if (rule.requests) targets.insert(targets.end(), rule.targets.begin(), rule.targets.end());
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

std::string make_placeholder(std::string_view value) {
  constexpr size_t kLeastDigits = 24;
  std::string placeholder(public_prefix(value));
  for (const char byte : random_bytes(std::max(kLeastDigits, value.size() - placeholder.size()))) {
    placeholder += "0123456789abcdef"[byte & 15];
  }
  return placeholder;
}

}  // namespace ng
