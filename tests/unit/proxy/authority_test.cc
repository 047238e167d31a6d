#include "proxy/tls/authority.h"

#include <gtest/gtest.h>
#include <openssl/x509_vfy.h>

#include "common/fd.h"
#include "formats/policy_file.h"
#include "launcher/credentials.h"

namespace ng {
namespace {

// What a strict client makes of a certificate that the policy's CA has signed for the host.
int verify_issued(const std::string& policy, const char* host) {
  const Authority authority = make_authority(terminated_names(read_policy({.text = policy})));
  const Certificate leaf = Issuer(authority).issue(*Name::parse(host));
  const Owned<X509_STORE, X509_STORE_free> store(X509_STORE_new());
  X509_STORE_add_cert(store.get(), parse_certificate(certificates_in(authority.certificate).at(0)).get());
  X509_STORE_set_flags(store.get(), X509_V_FLAG_X509_STRICT);
  const Owned<X509_STORE_CTX, X509_STORE_CTX_free> chain(X509_STORE_CTX_new());
  X509_STORE_CTX_init(chain.get(), store.get(), leaf.get(), nullptr);
  X509_verify_cert(chain.get());
  return X509_STORE_CTX_get_error(chain.get());
}

TEST(SandboxAuthority, VouchesOnlyForTerminatedNames) {
  const std::string policy = R"(
    allow = ["api.test", "passed.test"]
    rule = [{allow = ["*.registry.test"], requests = ["GET /**"], phases = ["install"]}]
    secret.TOKEN.hosts = ["api.test"]
  )";
  EXPECT_EQ(verify_issued(policy, "api.test"), X509_V_OK);
  EXPECT_EQ(verify_issued(policy, (std::string(63, 'a') + ".b.registry.test").c_str()), X509_V_OK);
  EXPECT_EQ(verify_issued(policy, "passed.test"), X509_V_ERR_PERMITTED_VIOLATION);
}

TEST(SandboxAuthority, VouchesForAnyNameWhereAnyMayBeTerminated) {
  EXPECT_EQ(verify_issued(R"(rule = [{any_public_name = true, requests = ["GET /**"]}])", "any.test"), X509_V_OK);
}

}  // namespace
}  // namespace ng
