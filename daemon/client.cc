#include "daemon/client.h"

#include "common/socket.h"
#include "daemon/message_reader.h"

namespace ng::api {
namespace {

std::string path_of(const std::string& id) {
  check_id(id);
  return "/v1/sandboxes/" + id;
}

Fd connect_to_api(const std::string& path) {
  Fd connection(must(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "open a socket"));
  const timeval patience{.tv_sec = bound::kApiAnswerWait.count()};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    setsockopt(connection.get(), SOL_SOCKET, option, &patience, sizeof patience);
  }
  const sockaddr_un address = socket_address(path);
  if (connect(connection.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0) return connection;
  const int error = errno;
  throw Error("cannot reach namegate at {}: {}; {}", path, std::strerror(error),
              error == EACCES ? "be root, or in the group that `serve --group` names"
                              : "start `namegate serve`, or name its socket with --socket");
}

}  // namespace

sockaddr_un socket_address(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.copy(address.sun_path, sizeof address.sun_path - 1) < path.size()) {
    throw Error("{} is too long for a socket; use a path of {} bytes at most", path, sizeof address.sun_path - 1);
  }
  return address;
}

std::string Client::call(std::string_view method, const std::string& path, const std::string& body) const {
  const Fd connection = connect_to_api(socket_);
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
  if (status >= 300) throw Failure(status, from_json<Problem>(reply.body(), Unknown::kIgnore).error);
  return std::string(reply.body());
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

Sandboxes Client::list() const { return from_json<Sandboxes>(call("GET", "/v1/sandboxes"), Unknown::kIgnore); }

}  // namespace ng::api
