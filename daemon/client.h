#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include "common/limits.h"
#include "daemon/messages.h"

namespace ng::api {

// Of a path, or of a run_socket().
struct UnixAddress {
  explicit UnixAddress(const std::string& path);  // throws Error if it is too long
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address); }

  sockaddr_un address{.sun_family = AF_UNIX};
  socklen_t size = sizeof address;
};

// A blocking client of the API. Each call throws Failure if the daemon refuses, and Error if it cannot be reached.
class Client {
 public:
  explicit Client(std::string socket, seconds patience = bound::kApiAnswerWait)
      : socket_(std::move(socket)), patience_(patience) {}

  Sandbox attach(const std::string& id, const Attach& request) const;
  Sandbox update(const std::string& id, const Update& request) const;
  Sandbox allow(const std::string& id, const Grant& request) const;
  void detach(const std::string& id) const;   // also if there is no such sandbox
  Sandbox show(const std::string& id) const;  // status 404 if there is none
  Sandboxes list() const;
  // For a run.
  Notices notices(const std::string& id, uint64_t after) const;
  Sandbox answer(const std::string& id, const Answer& request) const;
  bool is_listening() const;

 private:
  std::string call(std::string_view method, const std::string& path, const std::string& body = "") const;

  std::string socket_;
  seconds patience_;
};

}  // namespace ng::api
