#include <gmock/gmock.h>

#include <filesystem>

#include "common/error.h"
#include "formats/syntax.h"
#include "io/file.h"
#include "sandbox/host_network.h"
#include "sandbox/namespaces.h"
#include "sandbox/owned_files.h"
#include "sandbox/view.h"

namespace ng {
namespace {

TEST(Resolvers, AreReadInOrderWithLoopbackOnes) {
  EXPECT_THAT(parse_resolvers("# nameserver 192.0.2.9\nsearch a.test\nnameserver 127.0.0.53\n"
                              "nameserver\t2001:db8::1  # second\r\nnameservers 192.0.2.8\nnameserver\n"
                              "nameserver fe80::1%eth0\nnameserver nonsense\nnameserver 127.0.0.53"),
              testing::ElementsAre(parse_endpoint("127.0.0.53", 53), parse_endpoint("2001:db8::1", 53)));
}

TEST(IdMaps, KeepEveryIdThatTheNamespaceHas) {
  EXPECT_EQ(identity_map("         0          0 4294967295\n"), "0 0 4294967295\n");
  EXPECT_EQ(identity_map("  0  1000  1\n  1  100000  65536\n"), "0 0 1\n1 1 65536\n");
}

TEST(Nsswitch, LosesEveryOtherSourceOfHosts) {
  EXPECT_EQ(with_plain_host_lookups("passwd: files sss\n hosts : resolve [!UNAVAIL=return] dns\n#hosts: x\n"),
            "passwd: files sss\n#hosts: x\nhosts: files dns\n");
}

TEST(SshIncludes, AreSplitAsSshSplitsThem) {
  const std::string text =
      "# Include no\nIncluded no\nInclude\n\tINCLUDE = a 'b c'\td\\ e\"f g\" # no\r\nInclude=%d/%h/100%%\nInclude "
      "\"open";
  EXPECT_THAT(ssh_includes(text), testing::ElementsAre("a", "b c", "d ef g", "~/*/100%", "open"));
}

TEST(Paths, HaveAStepForEveryFolderAndLinkOnTheWay) {
  const std::string top = real_path(testing::TempDir()) + "/steps-" + std::to_string(getpid());
  std::filesystem::create_directories(top + "/a/b");
  std::filesystem::create_symlink("a/b", top + "/link");
  std::filesystem::create_symlink(top + "/loop", top + "/loop");
  std::vector<std::string> expected = steps_to(top);
  for (const char* step : {"/link", "/a", "/a/b", "/a/file"}) expected.push_back(top + step);
  EXPECT_EQ(steps_to(top + "//link/./../file"), expected);
  EXPECT_THROW(steps_to(top + "/loop"), Error);
  std::filesystem::remove_all(top);
}

TEST(Paths, AreWithinAFolderOnlyAtASlash) {
  EXPECT_TRUE(is_within("/run", "/run"));
  EXPECT_TRUE(is_within("/run/a", "/run"));
  EXPECT_TRUE(is_within("/run", "/"));
  EXPECT_FALSE(is_within("/runner", "/run"));
}

}  // namespace
}  // namespace ng
