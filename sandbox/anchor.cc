#include "sandbox/anchor.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "common/socket.h"
#include "io/file.h"
#include "sandbox/embedded.h"
#include "sandbox/gate_sockets.h"
#include "sandbox/namespaces.h"
#include "sandbox/netlink.h"
#include "sandbox/programs/publish.h"

namespace ng {
namespace {

bool anchor_speaks(const Fd& socket) {
  pollfd ready{.fd = socket.get(), .events = POLLIN};
  return poll(&ready, 1, static_cast<int>(milliseconds(bound::kAnchorWait).count())) == 1;
}

[[noreturn]] void open_own_gate(const Channel& launcher) try {
  if (unshare(CLONE_NEWUSER) != 0) throw namespace_error(errno);
  ask_for_id_maps(launcher);
  if (unshare(CLONE_NEWNET) != 0) throw namespace_error(errno);
  prepare_gate();
  send_sockets(launcher, open_gate_sockets());
  launcher.tell({own_network().get(), RouteSocket().fd()});
  _exit(0);
} catch (const std::exception& error) {
  launcher.fail(error.what());
  _exit(1);
}

}  // namespace

Anchor::Anchor(const std::string& folder)
    : folder_(must(::open(folder.c_str(), O_PATH | O_CLOEXEC), "open " + folder)),
      listener_(must(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0), "open a socket")) {
  const Fd program(openat(folder_.get(), kProgram, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0));
  must(program && write_all(program.get(), embedded::kAnchor) ? fchmod(program.get(), 0555) : -1, "write to " + folder);
  if (faccessat(folder_.get(), kProgram, X_OK, 0) != 0) {
    throw Error("no program can run from {}; set TMPDIR to a folder that is not mounted noexec", folder);
  }
  sockaddr_un address{.sun_family = AF_UNIX};  // the folder's own path may be too long
  fmt::format("/proc/self/fd/{}/{}", folder_.get(), kAnchorSocket.data())
      .copy(address.sun_path, sizeof address.sun_path);
  must(bind(listener_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), "listen in " + folder);
  must(fchmodat(folder_.get(), kAnchorSocket.data(), 0666, 0), "listen in " + folder);
  must(listen(listener_.get(), 1), "listen in " + folder);
}

bool Anchor::accept() {
  if (anchor_speaks(listener_)) connection_.reset(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
  listener_.reset();
  return static_cast<bool>(connection_);
}

Anchor::Answer Anchor::call(AnchorCall request, std::string_view bytes, const std::vector<int>& fds) const {
  bytes.copy(request.bytes.data(), request.bytes.size() - 1);
  int result = 0;
  std::vector<Fd> opened;
  if (send_with_fds(fd(), {reinterpret_cast<const char*>(&request), sizeof request}, fds) < 0 ||
      !anchor_speaks(connection_) ||
      receive_with_fds(fd(), reinterpret_cast<char*>(&result), sizeof result, opened) != sizeof result) {
    shutdown(fd(), SHUT_RDWR);  // a late answer would be taken for the next one
    result = -ECONNRESET;
  }
  if (result < 0) errno = -result;
  return {result, opened.empty() ? Fd() : std::move(opened[0])};
}

SocketOpener Anchor::opener() const {
  return [this](int domain, int type, int protocol) {
    return call({AnchorCall::kSocket, {domain, type, protocol}}).opened;
  };
}

Fd Anchor::open(const std::string& path) const {
  Fd opened = call({AnchorCall::kOpen}, path).opened;
  must(opened.get(), fmt::format("open {} in the container", path));
  return opened;
}

GateSockets Anchor::make_gate(const std::vector<PortPair>& publish, const std::vector<PortPair>& host_ports) {
  check_for_loops(publish, host_ports);
  auto [to_child, to_launcher] = Channel::pair();
  const pid_t child = must(fork(), "start a process to make a gate");
  if (child == 0) {
    to_child = {};
    open_own_gate(to_launcher);
  }
  to_launcher = {};
  write_id_maps(to_child);
  GateSockets sockets = await_sockets(to_child);
  std::vector<Fd> fds = to_child.await();
  waitpid(child, nullptr, 0);
  gate_ = std::move(fds.at(0));
  RouteSocket gate(std::move(fds.at(1)));

  const auto as_anchor = [this](int socket, std::string_view message) {
    return -std::min(0, call({AnchorCall::kSend, {static_cast<int>(message.size())}}, message, {socket}).result);
  };
  Answer network = call({AnchorCall::kOpen}, "/proc/self/ns/net");
  network_ = std::move(network.opened);
  must(network_.get(), "open the container's network namespace");
  RouteSocket inside(opener()(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE));
  inside.send_through(as_anchor);
  check_no_way_out(inside);
  // It takes power over both namespaces. Root has that, and so has the owner of a rootless engine; for anyone else, the
  // anchor of root's engine has.
  try {
    create_veth(gate, network_.get(), {});
  } catch (const Error&) {
    gate.send_through(as_anchor);
    try {
      create_veth(gate, network.result, {});
    } catch (const Error& error) {
      throw Error("{}; if the engine remaps users or is another user's, run namegate as root", error.what());
    }
    gate.send_through({});
  }
  std::vector<Family> families;
  for (const GateSockets::OfFamily& each : sockets.families) families.push_back(each.family);
  configure_veth(gate, std::move(families), inside, opener(), {});

  sockets.host_ports = open_doors(host_ports, "--host-port", opener());
  published_ = open_doors(publish, "--publish");
  if (!published_.empty()) {
    auto [for_worker, for_launcher] = Channel::pair();
    must(fcntl(for_worker.get(), F_SETFL, O_NONBLOCK), "set up --publish");
    sockets.published = for_worker.release();
    to_worker_ = for_launcher.release();
  }
  return sockets;
}

uint64_t Anchor::network() const {
  struct stat status{};
  fstat(network_.get(), &status);
  return status.st_ino;
}

void Anchor::serve_published(Loop& loop) {
  for (const GateSockets::Door& door : published_) {
    watches_.emplace_back(loop, door.listener.get(), EPOLLIN, [this, &door](uint32_t) {
      publish(door.listener.get(), htons(door.port), to_worker_.get(), opener());
    });
  }
}

}  // namespace ng
