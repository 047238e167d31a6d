#include "proxy/tls/authority.h"

#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "common/error.h"

namespace ng {

Key make_key() {
  start_openssl();
  return Key(checked(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256")));
}

// Strict verifiers want the key identifiers on a CA and on a leaf.
Certificate make_certificate(const std::string& name, EVP_PKEY* key, int days, std::vector<Extension> extensions,
                             X509* issuer, EVP_PKEY* issuer_key) {
  Certificate owner(checked(X509_new()));
  X509* certificate = owner.get();
  if (!issuer) issuer = certificate;
  checked(X509_set_version(certificate, X509_VERSION_3));
  const Owned<BIGNUM, BN_free> serial(checked(BN_new()));
  checked(BN_rand(serial.get(), 63, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY));
  checked(BN_to_ASN1_INTEGER(serial.get(), X509_get_serialNumber(certificate)));
  checked(X509_time_adj_ex(X509_getm_notBefore(certificate), -2, 0, nullptr));  // a guest's clock may be behind
  checked(X509_time_adj_ex(X509_getm_notAfter(certificate), days, 0, nullptr));
  const Owned<X509_NAME, X509_NAME_free> subject(checked(X509_NAME_new()));
  const auto add_to_subject = [&](const char* field, const std::string& value) {
    checked(X509_NAME_add_entry_by_txt(subject.get(), field, MBSTRING_UTF8,
                                       reinterpret_cast<const uint8_t*>(value.c_str()), -1, -1, 0));
  };
  add_to_subject("O", "namegate");
  if (name.size() <= ub_common_name) add_to_subject("CN", name);
  checked(X509_set_subject_name(certificate, subject.get()));
  checked(X509_set_issuer_name(certificate, X509_get_subject_name(issuer)));
  checked(X509_set_pubkey(certificate, key));

  extensions.push_back({NID_subject_key_identifier, "hash"});
  extensions.push_back({NID_authority_key_identifier, "keyid:always"});
  X509V3_CTX context{};
  X509V3_set_ctx(&context, issuer, certificate, nullptr, nullptr, 0);
  for (const auto& [id, value] : extensions) {
    const Owned<X509_EXTENSION, X509_EXTENSION_free> extension(
        checked(X509V3_EXT_nconf_nid(nullptr, &context, id, value.c_str())));
    checked(X509_add_ext(certificate, extension.get(), -1));
  }
  checked(X509_sign(certificate, issuer_key, EVP_sha256()));
  return owner;
}

Issuer::Issuer(const Authority& authority) : host_key_(make_key()) {
  const std::vector<std::string> certificates = certificates_in(authority.certificate);
  if (!certificates.empty()) certificate_ = parse_certificate(certificates.front());
  if (!certificate_) throw Error("cannot terminate TLS: this sandbox was not given a CA");
  const Bio bio(checked(BIO_new_mem_buf(authority.key.data(), static_cast<int>(authority.key.size()))));
  key_.reset(checked(PEM_read_bio_PrivateKey(bio.get(), nullptr, nullptr, nullptr)));
}

Certificate Issuer::issue(const Name& host) const {
  return make_certificate(host.text(), host_key_.get(), 30,
                          {{NID_basic_constraints, "critical,CA:FALSE"},
                           {NID_key_usage, "critical,digitalSignature"},
                           {NID_ext_key_usage, "serverAuth"},
                           {NID_subject_alt_name, "DNS:" + host.text()}},
                          certificate_.get(), key_.get());
}

}  // namespace ng
