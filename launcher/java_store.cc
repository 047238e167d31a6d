// JKS is a header, a count, the entries, and a SHA-1 of the password and all that. Every JDK reads it, whatever type
// of store it expects, and it takes a further entry without the others being decoded.

#include "launcher/java_store.h"

#include <fmt/format.h>
#include <openssl/err.h>
#include <openssl/pkcs12.h>
#include <openssl/sha.h>

#include <algorithm>

#include "common/cursor.h"
#include "common/fd.h"
#include "launcher/bio_bytes.h"
#include "proxy/tls/handles.h"

namespace ng {
namespace {

constexpr std::string_view kJksHeader{"\xfe\xed\xfe\xed\0\0\0\2", 8};

template <typename Parameters>
Parameters* parameters(const X509_ALGOR& algorithm, const ASN1_ITEM* shape) {
  return static_cast<Parameters*>(ASN1_TYPE_unpack_sequence(shape, algorithm.parameter));
}

// Takes a count out of what is left. False if there is none, or too little left.
bool spend(const ASN1_INTEGER* count, uint64_t& iterations) {
  uint64_t asked = 0;
  if (ASN1_INTEGER_get_uint64(&asked, count) != 1 || asked > iterations) return false;
  iterations -= asked;
  return true;
}

// The same for a password-based scheme of RFC 8018 or RFC 7292. The parameters of PBMAC1 have the shape of PBES2's.
bool spend(const X509_ALGOR& scheme, uint64_t& iterations) {
  const int kind = OBJ_obj2nid(scheme.algorithm);
  if (kind != NID_pbes2 && kind != NID_pbmac1) {
    const Owned<PBEPARAM, PBEPARAM_free> simple(parameters<PBEPARAM>(scheme, PBEPARAM_it()));
    return simple && spend(simple->iter, iterations);
  }
  const Owned<PBE2PARAM, PBE2PARAM_free> parts(parameters<PBE2PARAM>(scheme, PBE2PARAM_it()));
  if (!parts || OBJ_obj2nid(parts->keyfunc->algorithm) != NID_id_pbkdf2) return false;
  const Owned<PBKDF2PARAM, PBKDF2PARAM_free> derivation(parameters<PBKDF2PARAM>(*parts->keyfunc, PBKDF2PARAM_it()));
  return derivation && spend(derivation->iter, iterations);
}

// A file names its own cost, which can be hours, and OpenSSL sets no limit. Private keys are not opened.
bool opens_within(const PKCS12* store, uint64_t iterations) {
  const X509_ALGOR* mac = nullptr;
  const ASN1_INTEGER* count = nullptr;
  PKCS12_get0_mac(nullptr, &mac, nullptr, &count, store);
  bool fits = !count || spend(count, iterations);
  if (mac && OBJ_obj2nid(mac->algorithm) == NID_pbmac1) fits = fits && spend(*mac, iterations);
  STACK_OF(PKCS7)* safes = PKCS12_unpack_authsafes(store);
  while (const Owned<PKCS7, PKCS7_free> safe{sk_PKCS7_pop(safes)}) {
    if (!PKCS7_type_is_encrypted(safe.get())) continue;
    fits = fits && safe->d.encrypted && spend(*safe->d.encrypted->enc_data->algorithm, iterations);
  }
  sk_PKCS7_free(safes);
  return fits;
}

Owned<PKCS12, PKCS12_free> parse_pkcs12(std::string_view store) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(store.begin());
  return Owned<PKCS12, PKCS12_free>(d2i_PKCS12(nullptr, &bytes, std::ssize(store)));
}

// Keys are encrypted one by one, and so lie in a safe that is not.
bool pkcs12_has_key(std::string_view store) {
  const auto parsed = parse_pkcs12(store);
  STACK_OF(PKCS7)* safes = parsed ? PKCS12_unpack_authsafes(parsed.get()) : nullptr;
  bool found = false;
  while (const Owned<PKCS7, PKCS7_free> safe{sk_PKCS7_pop(safes)}) {
    STACK_OF(PKCS12_SAFEBAG)* bags = PKCS12_unpack_p7data(safe.get());
    while (const Owned<PKCS12_SAFEBAG, PKCS12_SAFEBAG_free> bag{sk_PKCS12_SAFEBAG_pop(bags)}) {
      found |= PKCS12_SAFEBAG_get_nid(bag.get()) != NID_certBag;
    }
    sk_PKCS12_SAFEBAG_free(bags);
  }
  sk_PKCS7_free(safes);
  ERR_clear_error();
  return found;
}

bool read_pkcs12(std::string_view store, const std::string& password, uint64_t iterations,
                 std::vector<std::string>& certificates) {
  const auto parsed = parse_pkcs12(store);
  STACK_OF(X509)* found = nullptr;
  // The store that comes with a JDK has no password.
  const bool read = parsed && opens_within(parsed.get(), iterations) &&
                    PKCS12_parse(parsed.get(), PKCS12_mac_present(parsed.get()) ? password.c_str() : nullptr, nullptr,
                                 nullptr, &found) == 1;
  while (const Certificate certificate{sk_X509_shift(found)}) {
    certificates.push_back(written_by([&](BIO* bio) { return i2d_X509_bio(bio, certificate.get()); }));
  }
  sk_X509_free(found);
  ERR_clear_error();
  return read;
}

void put_counted(std::string& out, std::string_view bytes, size_t width) {
  put_number(out, bytes.size(), width);
  out += bytes;
}

constexpr uint32_t kPrivateKeyEntry = 1;
constexpr uint32_t kTrustedEntry = 2;

std::string seal_jks(size_t count, std::string_view entries, const std::string& password) {
  std::string out;
  for (const char c : password) put_number(out, static_cast<uint8_t>(c), 2);
  out += "Mighty Aphrodite";
  const size_t start = out.size();
  out += kJksHeader;
  put_number(out, count, 4);
  out += entries;
  std::string digest(SHA_DIGEST_LENGTH, '\0');
  start_openssl();
  checked(SHA1(reinterpret_cast<const uint8_t*>(out.data()), out.size(), reinterpret_cast<uint8_t*>(digest.data())));
  return out.substr(start) + digest;
}

struct JksEntry {
  std::string_view bytes;
  std::string_view trusted;  // the first certificate
  bool is_key = false;
};

// Up to the first that is damaged.
std::vector<JksEntry> jks_entries(std::string_view store) {
  std::vector<JksEntry> entries;
  Cursor in(store);
  in.take(kJksHeader.size());
  for (uint32_t left = in.number(4); left > 0; --left) {
    const std::string_view start = in.rest();
    const uint32_t kind = in.number(4);
    in.counted(2);  // its alias
    in.take(8);
    if (kind == kPrivateKeyEntry) in.counted(4);
    std::string_view certificate;
    for (uint32_t chain = kind == kPrivateKeyEntry ? in.number(4) : 1; chain > 0 && in.ok(); --chain) {
      in.counted(2);
      const std::string_view next = in.counted(4);
      if (certificate.empty()) certificate = next;
    }
    if (!in.ok()) break;
    entries.push_back({start.substr(0, start.size() - in.rest().size()), certificate, kind != kTrustedEntry});
  }
  return entries;
}

}  // namespace

bool is_jks(std::string_view store) { return store.starts_with(kJksHeader); }

std::string extend_java_store(std::string_view store, const std::string& password, std::vector<std::string> added,
                              uint64_t iterations) {
  start_openssl();
  size_t count = 0;
  std::string entries;
  if (is_jks(store) && store.size() >= kJksHeader.size() + 4 + SHA_DIGEST_LENGTH) {
    Cursor in(store.substr(kJksHeader.size()));
    count = in.number(4);
    entries = in.take(in.rest().size() - SHA_DIGEST_LENGTH);
  } else if (!store.empty() && !read_pkcs12(store, password, iterations, added)) {
    return "";
  }
  for (const std::string& der : added) {
    put_number(entries, kTrustedEntry, 4);
    put_counted(entries, fmt::format("namegate-{}", count++), 2);
    put_number(entries, 0, 8);  // when it was added
    put_counted(entries, "X.509", 2);
    put_counted(entries, der, 4);
  }
  return seal_jks(count, entries, password);
}

bool java_store_has_key(std::string_view store) {
  start_openssl();
  return is_jks(store) ? std::ranges::any_of(jks_entries(store), &JksEntry::is_key) : pkcs12_has_key(store);
}

std::vector<std::string> java_store_roots(std::string_view store) {
  std::vector<std::string> roots;
  for (const JksEntry& entry : jks_entries(store)) {
    if (!entry.trusted.empty()) roots.emplace_back(entry.trusted);
  }
  return roots;
}

std::optional<std::string> java_store_without(std::string_view store, const std::string& password,
                                              std::string_view certificate) {
  const std::vector<JksEntry> entries = jks_entries(store);
  std::string all;
  std::string kept;
  size_t count = 0;
  for (const JksEntry& entry : entries) {
    all += entry.bytes;
    if (entry.bytes.find(certificate) != std::string_view::npos) continue;
    kept += entry.bytes;
    ++count;
  }
  const bool is_whole = store.size() == kJksHeader.size() + 4 + all.size() + SHA_DIGEST_LENGTH &&
                        Cursor(store.substr(kJksHeader.size())).number(4) == entries.size();
  if (is_whole && store.find(certificate) == std::string_view::npos) return std::string(store);
  if (seal_jks(entries.size(), all, password) != store) return std::nullopt;
  return seal_jks(count, kept, password);
}

}  // namespace ng
