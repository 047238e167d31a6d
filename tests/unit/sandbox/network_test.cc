#include <fcntl.h>
#include <gmock/gmock.h>
#include <grp.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netlink.h>
#include <poll.h>
#include <sys/mount.h>
#include <sys/wait.h>

#include "common/socket.h"
#include "formats/syntax.h"
#include "io/file.h"
#include "sandbox/confine.h"
#include "sandbox/host_network.h"
#include "sandbox/lasting_gate.h"
#include "sandbox/namespaces.h"

namespace ng {
namespace {

using testing::Contains;
using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;

constexpr uid_t kWorkerId = 65534;

int status_of(const std::function<int()>& child) {
  std::fflush(stdout);
  const pid_t pid = fork();
  if (pid == 0) _exit(child());
  int status = 0;
  waitpid(pid, &status, 0);
  return status;
}

// Runs the test in a child with no route out and a /tmp of its own.
void sealed(const std::function<void()>& test) {
  const int status = status_of([&] {
    if (unshare(CLONE_NEWNET | CLONE_NEWNS) != 0 || mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0 ||
        mount("tmpfs", "/tmp", "tmpfs", 0, nullptr) != 0 || chown("/tmp", kWorkerId, kWorkerId) != 0) {
      return 77;
    }
    EXPECT_NO_THROW(test());
    std::fflush(stdout);
    return testing::Test::HasFailure() ? 1 : 0;
  });
  if (WEXITSTATUS(status) == 77) GTEST_SKIP() << "needs root, with a second user";
  EXPECT_EQ(status, 0);
}

void shell(const std::string& script) {
  // NOLINTNEXTLINE(bugprone-command-processor): the scripts are this file's own
  ASSERT_EQ(std::system(("PATH=$PATH:/usr/sbin; set -e; " + script).c_str()), 0);
}

bool is_readable(const Fd& socket) {
  pollfd wanted{.fd = socket.get(), .events = POLLIN};
  return poll(&wanted, 1, 10'000) == 1;
}

// Whether a connection from the sandbox to port 53 of any host arrives at the gate's resolver.
bool reaches_gate(const Fd& sandbox, const GateSockets& gate) {
  const Fd home = own_network();
  return std::ranges::all_of(gate.families, [&](const GateSockets::OfFamily& sockets) {
    setns(sandbox.get(), CLONE_NEWNET);
    const Fd client(socket(domain_of(sockets.family), SOCK_STREAM | SOCK_NONBLOCK, 0));
    setns(home.get(), CLONE_NEWNET);
    SocketAddress server(parse_endpoint(sockets.family == Family::kV4 ? "198.18.0.1" : "2001:2::1", 53));
    return connect(client.get(), server.get(), server.size) != 0 && errno == EINPROGRESS &&
           is_readable(sockets.dns_tcp);
  });
}

int ask_nftables_as_worker(uid_t uid, const Fd& rules) {
  return WEXITSTATUS(status_of([&] {
    if (setresuid(uid, uid, uid) != 0) return errno;
    confine_worker();
    const struct {
      nlmsghdr header;
      nfgenmsg body;
    } request{{.nlmsg_len = sizeof request,
               .nlmsg_type = (NFNL_SUBSYS_NFTABLES << 8) | NFT_MSG_GETGEN,
               .nlmsg_flags = NLM_F_REQUEST},
              {}};
    struct {
      nlmsghdr header;
      int error;
    } reply{};
    if (send(rules.get(), &request, sizeof request, 0) < 0 || recv(rules.get(), &reply, sizeof reply, 0) < 0)
      return errno;
    return reply.header.nlmsg_type == NLMSG_ERROR ? -reply.error : 0;
  }));
}

TEST(LastingGate, ObeysItsConfinedWorkerAndNoOtherUser) {
  sealed([] {
    const GateSockets sockets = open_gate(make_gate(kWorkerId, kWorkerId));
    EXPECT_EQ(ask_nftables_as_worker(kWorkerId, sockets.rules), 0);
    EXPECT_EQ(ask_nftables_as_worker(kWorkerId - 1, sockets.rules), EPERM);
  });
}

TEST(LastingGate, KeepsItsVethPairWhileNoProcessHoldsIt) {
  sealed([] {
    const Fd sandbox = make_network();
    {
      const Fd gate = make_gate(kWorkerId, kWorkerId);
      keep_network(gate, "/tmp/gate");
      plug(gate, sandbox, {});
      EXPECT_TRUE(reaches_gate(sandbox, open_gate(gate)));
    }
    const Fd gate = open_network("/tmp/gate");
    EXPECT_TRUE(reaches_gate(sandbox, open_gate(gate)));
    unplug(gate);
    EXPECT_FALSE(is_plugged(gate));
    EXPECT_FALSE(reaches_gate(sandbox, open_gate(gate)));
    drop_network("/tmp/gate");
    EXPECT_NE(access("/tmp/gate", F_OK), 0);
  });
}

TEST(LastingGate, RefusesASandboxWithAnotherWayOut) {
  sealed([] {
    const Fd gate = make_gate(kWorkerId, kWorkerId);
    const Fd sandbox = make_network();
    keep_network(sandbox, "/tmp/sandbox");
    shell("ip link add out type veth peer name spare netns /tmp/sandbox");
    EXPECT_THAT([&] { plug(gate, sandbox, {}); }, ThrowsMessage<Error>(HasSubstr("device spare")));
    EXPECT_THAT([&] { plug(gate, make_network(), {.tap = "not a name"}); }, ThrowsMessage<Error>(testing::_));
    EXPECT_FALSE(is_plugged(gate));
    EXPECT_THAT([] { open_network("/proc/self/ns/mnt"); }, ThrowsMessage<Error>(HasSubstr("no network namespace")));
  });
}

TEST(HostNetwork, HoldsEveryLocalAndUnicastRoute) {
  sealed([] {
    shell(
        "ip link set lo up; ip link add near type veth peer name far; ip link set near up; ip address add "
        "198.18.0.1/24 dev near;"
        "ip address add 198.18.9.1 peer 198.18.9.2 dev far; ip route add local 198.18.1.0/24 dev lo;"
        "ip route add 198.19.0.0/16 dev near table 7; ip route add unreachable 198.18.2.0/24;"
        "ip route add local default dev lo table 8");
    const Host host = read_host();
    for (const char* own : {"198.18.0.1", "198.18.9.1", "198.18.1.0/24"})
      EXPECT_THAT(host.own, Contains(Prefix::parse(own)));
    EXPECT_THAT(host.own, Not(Contains(Prefix::parse("198.18.9.2"))));
    EXPECT_THAT(host.routed, testing::ElementsAre(Prefix::parse("198.18.0.0/24"), Prefix::parse("198.19.0.0/16")));
    shell("ip route add default dev near");
    EXPECT_THAT(read_host().routed, testing::ElementsAre(Prefix::parse("0.0.0.0/0")));
  });
}

TEST(HostNetwork, ReportsANewAddressAndANewResolver) {
  sealed([] {
    shell("touch /tmp/resolv.conf; mount --bind /tmp/resolv.conf /etc/resolv.conf");
    Loop loop;
    bool changed = false;
    const HostWatch watch(loop, [&] { changed = true; });
    for (const char* change : {"ip address add 198.18.0.1 dev lo", "echo nameserver 127.0.0.53 > /tmp/resolv.conf"}) {
      shell(change);
      for (const Time end = Clock::now() + 10s; !changed && Clock::now() < end;) loop.turn();
      EXPECT_TRUE(std::exchange(changed, false)) << change;
    }
    EXPECT_THAT(host_resolvers(), testing::ElementsAre(parse_endpoint("127.0.0.53", 53)));
  });
}

}  // namespace
}  // namespace ng
