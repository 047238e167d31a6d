#include "daemon/server.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "common/socket.h"
#include "common/text.h"
#include "daemon/client.h"
#include "daemon/message_reader.h"
#include "daemon/run_sockets.h"

namespace ng::api {
namespace {

Fd unix_socket() { return Fd(must(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "open a socket")); }

Fd open_folder_of(const std::string& path) {
  if (is_run_socket(path)) return {};
  const std::string folder = path.substr(0, path.rfind('/') + 1) + ".";
  return Fd(must(open(folder.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC), "listen on " + path));
}

Fd listen_at(const std::string& path, std::optional<gid_t> group) {
  const UnixAddress address(path);
  const bool is_file = !is_run_socket(path);
  if (struct stat old{}; is_file && lstat(path.c_str(), &old) == 0) {
    if (!S_ISSOCK(old.st_mode)) throw Error("{} exists and is not a socket; name another path", path);
    if (connect(unix_socket().get(), address.get(), address.size) == 0 || errno != ECONNREFUSED) {
      throw Error("another process listens on {}; stop it, or name another path", path);
    }
    unlink(path.c_str());
  }
  Fd listener = unix_socket();
  const std::string action = "listen on " + path;
  must(bind(listener.get(), address.get(), address.size), action);
  // Nobody can connect before listen().
  if (is_file && group) must(lchown(path.c_str(), -1, *group), action);
  if (is_file) must(fchmodat(AT_FDCWD, path.c_str(), group ? 0660 : 0600, AT_SYMLINK_NOFOLLOW), action);
  must(listen(listener.get(), bound::kListenBacklog), action);
  return listener;
}

// An accepted Unix socket belongs to its client's namespace. The client's process id could be another's by now.
std::optional<uint64_t> network_cookie(const Fd& socket) {
  uint64_t cookie = 0;
  socklen_t size = sizeof cookie;
  if (getsockopt(socket.get(), SOL_SOCKET, SO_NETNS_COOKIE, &cookie, &size) != 0) return std::nullopt;
  return cookie;
}

void find_route(Call& call, std::string_view path) {
  const std::string start = fmt::format("{}/", kListRoute);
  call.route = path;
  if (!path.starts_with(start)) return;
  call.id = path.substr(start.size(), path.find('/', start.size()) - start.size());
  call.route.replace(start.size(), call.id.size(), "{id}");
  check_id(call.id);
  if (!call.route.starts_with(fmt::format("{}?", kNoticesRoute))) return;
  call.query = call.route.substr(kNoticesRoute.size() + 1);
  call.route = kNoticesRoute;
}

}  // namespace

void Call::attempt(const std::function<void()>& step) const {
  try {
    step();
  } catch (const Failure& failure) {
    answer(failure.status, to_json(Problem{failure.what()}));
  } catch (const Error& error) {
    answer(400, to_json(Problem{error.what()}));
  }
}

void Call::refuse() const {
  const bool known = route == kListRoute || route == kSandboxRoute || route == kGrantsRoute || route == kMetricsRoute;
  throw Failure(known ? 405 : 404, fmt::format("this socket has no {} {}; docs/openapi.yaml lists the routes",
                                               printable(method), printable(route)));
}

struct Server::Connection : std::enable_shared_from_this<Connection> {
  Connection(Server& server, Fd accepted)
      : socket(std::move(accepted)), deadline(server.loop_, [this, &server] { server.close(*this); }) {}

  Fd socket;
  ucred peer{};
  Timer deadline;
  std::optional<Watch> watch;
  MessageReader request{Http1Reader::Kind::kRequest};
  size_t received = 0;
  Buffer unsent;
};

Server::Server(Loop& loop, const std::string& path, std::optional<gid_t> group)
    : loop_(loop),
      folder_(open_folder_of(path)),
      name_(path.substr(path.rfind('/') + 1)),
      listener_(listen_at(path, group)),
      sweeper_(loop, [this] { sweep(); }) {
  if (!folder_) return;
  socket_file_.reset(must(openat(folder_.get(), name_.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC), "listen on " + path));
}

Server::~Server() {
  struct stat ours{};
  struct stat found{};
  if (fstat(socket_file_.get(), &ours) != 0 || fstatat(folder_.get(), name_.c_str(), &found, AT_SYMLINK_NOFOLLOW) != 0)
    return;
  if (found.st_dev == ours.st_dev && found.st_ino == ours.st_ino) unlinkat(folder_.get(), name_.c_str(), 0);
}

void Server::start(std::function<void(const Call&)> on_call) {
  on_call_ = std::move(on_call);
  sweep();
}

// Calls that wait for their answer have a bound of their own, so that those about a stuck worker keep no others out.
void Server::sweep() {
  std::erase_if(connections_, [](const auto& each) { return !each->socket; });
  const size_t active = std::ranges::count_if(connections_, [](const auto& each) { return each->watch.has_value(); });
  if (active >= bound::kApiConnections || connections_.size() >= bound::kApiCalls) return acceptor_.reset();
  if (acceptor_) return;
  Fd copy(fcntl(listener_.get(), F_DUPFD_CLOEXEC, 0));
  if (!copy) return sweeper_.after(50ms);
  acceptor_.emplace(loop_, std::move(copy), [this](Fd socket) { accept(std::move(socket)); });
}

void Server::accept(Fd socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return;
  if (!folder_ && peer.uid != geteuid() && peer.uid != 0) return;
  Connection& connection = *connections_.emplace_back(std::make_shared<Connection>(*this, std::move(socket)));
  connection.peer = peer;
  connection.watch.emplace(loop_, connection.socket.get(), EPOLLIN,
                           [this, &connection](uint32_t) { read(connection); });
  connection.deadline.at(Clock::now() + bound::kApiRequestWait);
  sweeper_.at_end_of_turn();
}

void Server::read(Connection& connection) {
  MessageReader& request = connection.request;
  for (std::array<char, 16 << 10> chunk; !request.done();) {
    const ssize_t size = recv(connection.socket.get(), chunk.data(), chunk.size(), 0);
    if (size < 0 && would_block()) return;
    if (size <= 0) return close(connection);
    if ((connection.received += size) > bound::kApiRequestBytes) {
      return answer(connection, 413, to_json(Problem{"the request is over " + size_text(bound::kApiRequestBytes)}));
    }
    request.add({chunk.data(), static_cast<size_t>(size)});
    if (!request.flaw().empty()) return answer(connection, 400, to_json(Problem{"bad HTTP: " + request.flaw()}));
  }
  connection.watch.reset();
  connection.deadline.cancel();
  sweeper_.at_end_of_turn();

  Call call{.method = request.head().method, .body = std::string(request.body())};
  call.answer = [this, weak = connection.weak_from_this()](int status, const std::string& body) {
    if (const auto alive = weak.lock()) answer(*alive, status, body);
  };
  call.peer = connection.peer;
  const auto network = network_cookie(connection.socket);
  call.from_our_network = network && network == network_cookie(listener_);
  call.attempt([&] {
    find_route(call, request.head().target);
    on_call_(call);
  });
}

void Server::answer(Connection& connection, int status, const std::string& body) {
  connection.unsent << fmt::format("HTTP/1.1 {} {}\r\nConnection: close\r\n", status, status < 300 ? "OK" : "Error");
  if (!body.empty()) {
    connection.unsent << fmt::format("Content-Type: {}\r\nContent-Length: {}\r\n",
                                     body.starts_with('{') ? "application/json" : "text/plain; version=0.0.4",
                                     body.size());
  }
  connection.unsent << "\r\n" << body;
  connection.watch.reset();
  connection.watch.emplace(loop_, connection.socket.get(), EPOLLOUT,
                           [this, &connection](uint32_t) { write(connection); });
  connection.deadline.at(Clock::now() + bound::kApiRequestWait);
  write(connection);
}

void Server::write(Connection& connection) {
  const std::string_view unsent = connection.unsent.view();
  const ssize_t sent = send(connection.socket.get(), unsent.data(), unsent.size(), MSG_NOSIGNAL);
  if (sent > 0) connection.unsent.drop(sent);
  if (connection.unsent.empty() || (sent < 0 && !would_block())) close(connection);
}

void Server::close(Connection& connection) {
  connection.watch.reset();
  connection.deadline.cancel();
  connection.socket.reset();
  sweeper_.at_end_of_turn();
}

}  // namespace ng::api
