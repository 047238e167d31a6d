#pragma once

#include <sys/socket.h>

#include "common/acceptor.h"
#include "daemon/messages.h"

namespace ng::api {

// A request, to be answered once, now or in a later turn.
struct Call {
  std::string method;
  std::string id;     // of the sandbox, if the path names one
  std::string route;  // the path, with {id} in place of that
  std::string query;  // of kNoticesRoute, the only one to take one
  std::string body;
  ucred peer{};
  bool from_our_network = false;  // the caller's socket was made in this process's network namespace
  std::function<void(int status, const std::string& body)> answer;

  bool is(std::string_view verb, std::string_view path) const { return method == verb && route == path; }
  // Runs `step`, and answers with what it throws: a plain Error is the request's fault.
  void attempt(const std::function<void()>& step) const;
  // Throws the Failure for a request that no route took.
  [[noreturn]] void refuse() const;
};

// Runs `step`, whose failure would not be the request's fault.
decltype(auto) as_server_error(const auto& step) {
  try {
    return step();
  } catch (const Failure&) {
    throw;
  } catch (const Error& error) {
    throw Failure(500, error.what());
  }
}

inline constexpr std::string_view kListRoute = "/v1/sandboxes";
inline constexpr std::string_view kSandboxRoute = "/v1/sandboxes/{id}";
inline constexpr std::string_view kGrantsRoute = "/v1/sandboxes/{id}/grants";
inline constexpr std::string_view kNoticesRoute = "/v1/sandboxes/{id}/notices";
inline constexpr std::string_view kAnswersRoute = "/v1/sandboxes/{id}/answers";
inline constexpr std::string_view kMetricsRoute = "/v1/metrics";

// HTTP on a Unix socket, one request for each connection. No client can make it wait.
class Server {
 public:
  // The socket is open to its owner and to `group`. It takes the place of one that nobody listens on. A
  // run_socket() is open to this user and to root. Throws Error.
  Server(Loop& loop, const std::string& path, std::optional<gid_t> group);
  ~Server();  // removes the socket from its folder, wherever that is by now, and never another file

  // Until then, clients wait in the backlog.
  void start(std::function<void(const Call&)> on_call);

 private:
  struct Connection;

  void accept(Fd socket);
  void read(Connection& connection);
  void answer(Connection& connection, int status, const std::string& body);
  void write(Connection& connection);
  void close(Connection& connection);
  void sweep();

  Loop& loop_;
  std::function<void(const Call&)> on_call_;
  Fd folder_;  // none for a run_socket()
  std::string name_;
  Fd listener_;
  Fd socket_file_;
  std::optional<Acceptor> acceptor_;  // none while there are too many connections: the rest wait in the backlog
  Timer sweeper_;
  std::vector<std::shared_ptr<Connection>> connections_;
};

}  // namespace ng::api
