#include "daemon/client.h"

#include "common/socket.h"
#include "common/text.h"
#include "daemon/message_reader.h"
#include "daemon/run_sockets.h"

namespace ng::api {
namespace {

std::string path_of(const std::string& id) {
  check_id(id);
  return "/v1/sandboxes/" + id;
}

Fd with_patience(Fd connection, seconds patience) {
  const timeval wait{.tv_sec = patience.count()};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    setsockopt(connection.get(), SOL_SOCKET, option, &wait, sizeof wait);
  }
  return connection;
}

Fd connect_to_api(const std::string& path, seconds patience) {
  if (is_run_socket(path)) {
    if (Fd connection = connect_to_run(path)) return with_patience(std::move(connection), patience);
    throw Error("no run of yours listens on {}; it has ended, or is another user's", printable(path));
  }
  Fd connection = with_patience(Fd(must(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "open a socket")), patience);
  const UnixAddress address(path);
  if (connect(connection.get(), address.get(), address.size) == 0) return connection;
  const int error = errno;
  throw Error("cannot reach namegate at {}: {}; {}", path, std::strerror(error),
              error == EACCES ? "be root, or in the group that `serve --group` names"
                              : "start `namegate serve`, or name its socket with --socket");
}

}  // namespace

UnixAddress::UnixAddress(const std::string& path) {
  if (path.copy(address.sun_path, sizeof address.sun_path - 1) < path.size()) {
    throw Error("{} is too long for a socket; use a path of {} bytes at most", path, sizeof address.sun_path - 1);
  }
  if (!is_run_socket(path)) return;
  address.sun_path[0] = '\0';
  size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + path.size());
}

bool Client::is_listening() const try {
  return static_cast<bool>(connect_to_api(socket_, patience_));
} catch (const Error&) {
  return false;
}

std::string Client::call(std::string_view method, const std::string& path, const std::string& body) const {
  const Fd connection = connect_to_api(socket_, patience_);
  const std::string request =
      fmt::format("{} {} HTTP/1.1\r\nHost: namegate\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n{}",
                  method, path, body.size(), body);
  for (std::string_view rest = request; !rest.empty();) {
    const ssize_t sent = send(connection.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0) break;  // an early answer says why
    rest.remove_prefix(sent);
  }

  MessageReader reply(Http1Reader::Kind::kResponse);
  while (!reply.done()) {
    std::array<char, 16 << 10> chunk;
    const ssize_t size = recv(connection.get(), chunk.data(), chunk.size(), 0);
    if (size <= 0 || !reply.flaw().empty()) {
      throw Error("namegate at {} did not answer; see whether it still runs, and try again", socket_);
    }
    reply.add({chunk.data(), static_cast<size_t>(size)});
  }
  const int status = reply.head().status;
  if (status < 300) return std::string(reply.body());
  const std::string error = from_json<Problem>(reply.body(), Unknown::kIgnore).error;
  throw Failure(status, is_run_socket(socket_) ? printable(error, bound::kNoticeBytes) : error);
}

Sandbox Client::attach(const std::string& id, const Attach& request) const {
  return from_json<Sandbox>(call("PUT", path_of(id), to_json(request)), Unknown::kIgnore);
}

Sandbox Client::update(const std::string& id, const Update& request) const {
  return from_json<Sandbox>(call("PATCH", path_of(id), to_json(request)), Unknown::kIgnore);
}

Sandbox Client::allow(const std::string& id, const Grant& request) const {
  return from_json<Sandbox>(call("POST", path_of(id) + "/grants", to_json(request)), Unknown::kIgnore);
}

void Client::detach(const std::string& id) const { call("DELETE", path_of(id)); }

Sandbox Client::show(const std::string& id) const {
  return from_json<Sandbox>(call("GET", path_of(id)), Unknown::kIgnore);
}

Notices Client::notices(const std::string& id, uint64_t after) const {
  return from_json<Notices>(call("GET", fmt::format("{}/notices?after={}", path_of(id), after)), Unknown::kIgnore);
}

Sandbox Client::answer(const std::string& id, const Answer& request) const {
  return from_json<Sandbox>(call("POST", path_of(id) + "/answers", to_json(request)), Unknown::kIgnore);
}

Sandboxes Client::list() const { return from_json<Sandboxes>(call("GET", "/v1/sandboxes"), Unknown::kIgnore); }

}  // namespace ng::api
