// JKS is a header, a count, the entries, and a SHA-1 of the password and all that. Every JDK reads it, whatever type
// of store it expects, and it takes a further entry without the others being decoded.

#include <fmt/format.h>
#include <openssl/err.h>
#include <openssl/pkcs12.h>
#include <openssl/sha.h>

#include "common/cursor.h"
#include "common/fd.h"
#include "launcher/bio_bytes.h"
#include "launcher/trust.h"
#include "proxy/tls/handles.h"

namespace ng {
namespace {

constexpr std::string_view kJksHeader{"\xfe\xed\xfe\xed\0\0\0\2", 8};

bool read_pkcs12(std::string_view store, const std::string& password, std::vector<std::string>& certificates) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(store.begin());
  const Owned<PKCS12, PKCS12_free> parsed(d2i_PKCS12(nullptr, &bytes, std::ssize(store)));
  STACK_OF(X509)* found = nullptr;
  // The store that comes with a JDK has no password.
  const bool read = parsed && PKCS12_parse(parsed.get(), PKCS12_mac_present(parsed.get()) ? password.c_str() : nullptr,
                                           nullptr, nullptr, &found) == 1;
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

}  // namespace

std::string extend_java_store(std::string_view store, const std::string& password, std::vector<std::string> added) {
  start_openssl();
  size_t count = 0;
  std::string_view entries;
  if (store.starts_with(kJksHeader) && store.size() >= kJksHeader.size() + 4 + SHA_DIGEST_LENGTH) {
    Cursor in(store.substr(kJksHeader.size()));
    count = in.number(4);
    entries = in.take(in.rest().size() - SHA_DIGEST_LENGTH);
  } else if (!store.empty() && !read_pkcs12(store, password, added)) {
    return "";
  }

  std::string out;
  for (const char c : password) put_number(out, static_cast<uint8_t>(c), 2);
  out += "Mighty Aphrodite";
  const size_t start = out.size();
  out += kJksHeader;
  put_number(out, count + added.size(), 4);
  out += entries;
  for (const std::string& der : added) {
    constexpr uint32_t kTrustedCertificate = 2;
    put_number(out, kTrustedCertificate, 4);
    put_counted(out, fmt::format("namegate-{}", count++), 2);
    put_number(out, 0, 8);  // when it was added
    put_counted(out, "X.509", 2);
    put_counted(out, der, 4);
  }
  std::string digest(SHA_DIGEST_LENGTH, '\0');
  checked(SHA1(reinterpret_cast<const uint8_t*>(out.data()), out.size(), reinterpret_cast<uint8_t*>(digest.data())));
  return out.substr(start) + digest;
}

}  // namespace ng
