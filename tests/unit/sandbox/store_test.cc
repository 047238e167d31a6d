#include <gmock/gmock.h>

#include "launcher/credentials.h"
#include "launcher/trust.h"
#include "proxy/tls/handles.h"

namespace ng {
namespace {

class TrustStore : public testing::Test {
 protected:
  const std::string our_pem = make_authority(std::nullopt).certificate;
  const std::string other_pem = make_authority(std::nullopt).certificate;
  const std::string other = certificates_in(other_pem).at(0);
  const OwnAuthority ours{.der = certificates_in(our_pem).at(0), .java_password = "changeit"};
};

TEST_F(TrustStore, ABundleLosesOnlyTheCa) {
  EXPECT_EQ(without_authority("a\n" + our_pem + other_pem + our_pem + "z", ours), "a\n" + other_pem + "z");
  EXPECT_EQ(without_authority(other_pem + "# namegate sandbox CA 0123abcd\n" + our_pem, ours), other_pem);
  EXPECT_EQ(without_authority(other_pem + "-----BEGIN CUT-----\nAAAA\n" + our_pem, ours),
            other_pem + "-----BEGIN CUT-----\nAAAA\n");
  EXPECT_EQ(without_authority("", ours), "");
}

TEST_F(TrustStore, AFileWithNothingElseIsKeptBack) {
  EXPECT_EQ(without_authority("# namegate sandbox CA 0123abcd\n" + our_pem + "\n", ours), std::nullopt);
  EXPECT_EQ(without_authority(other + ours.der, ours), std::nullopt);
}

TEST_F(TrustStore, AnEfiStoreLosesOnlyTheCa) {
  const auto list = [](const std::string& der) {
    std::string bytes = "\xa1\x59\xc0\xa5\xe4\x94\xa7\x4a\x87\xb5\xab\x15\x5c\x2b\xf0\x72";
    bytes += {static_cast<char>(44 + der.size()), static_cast<char>((44 + der.size()) >> 8)};
    bytes.resize(44);
    return bytes + der;
  };
  EXPECT_EQ(without_authority(list(other) + list(ours.der) + list(other), ours), list(other) + list(other));
}

TEST_F(TrustStore, AJavaStoreComesBackAsItWas) {
  const std::string original = extend_java_store("", "changeit", {other});
  const std::string extended = extend_java_store(original, "changeit", {ours.der, ours.der});
  EXPECT_THAT(java_store_roots(extended), testing::ElementsAre(other, ours.der, ours.der));
  EXPECT_EQ(without_authority(extended, ours), original);
}

TEST_F(TrustStore, AJavaStoreThatIsHalfWrittenOrHasAnotherPasswordIsKeptBack) {
  const std::string store = extend_java_store("", "changeit", {other, ours.der});
  for (size_t size = 8; size < store.size(); ++size)
    EXPECT_FALSE(without_authority(store.substr(0, size), ours)) << size;
  EXPECT_FALSE(without_authority(extend_java_store("", "another", {ours.der}), ours));
}

}  // namespace
}  // namespace ng
