#pragma once

#include <openssl/ssl.h>

#include <string>
#include <string_view>
#include <vector>

#include "common/fd.h"

namespace ng {

using Bio = Owned<BIO, BIO_free>;
using Certificate = Owned<X509, X509_free>;
using Key = Owned<EVP_PKEY, EVP_PKEY_free>;
using Ssl = Owned<SSL, SSL_free>;
using SslContext = Owned<SSL_CTX, SSL_CTX_free>;

// Comes before any other use of OpenSSL, which would otherwise read its configuration file.
void start_openssl();
// Throws Error with OpenSSL's words for what went wrong.
[[noreturn]] void throw_openssl_error();
// Passes through the result of a call that returns null or zero when it fails.
template <typename Result>
Result checked(Result result) {
  if (!result) throw_openssl_error();
  return result;
}

// With the settings that both sides share.
SslContext make_context(bool server);

// The DER of each certificate in a PEM text, which is not parsed any further.
std::vector<std::string> certificates_in(std::string_view pem);
// None if it is not one.
Certificate parse_certificate(std::string_view der, OSSL_LIB_CTX* library = nullptr);

}  // namespace ng
