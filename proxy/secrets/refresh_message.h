#pragma once

// What a worker and the keeper of a login send each other, one to a datagram.

#include <string>
#include <tuple>

#include "common/cursor.h"

namespace ng {

// All that a sandbox has a say in when its login is refreshed. A socket that is connected to the host comes with it.
struct RefreshOrder {
  std::string content_type;
  std::string client_id;
  std::string client_secret;
  std::string user_agent;
  std::string scope;  // is never sent on

  // The worker's own, if the socket is connected to an https:// proxy instead. Its TLS cannot be handed over.
  std::string proxy_host;
  std::string connect_request;

  auto fields() {
    return std::tie(content_type, client_id, client_secret, user_agent, scope, proxy_host, connect_request);
  }
};

// Without a status, it answers no order, and only says that the login's file has changed.
struct RefreshResult {
  std::string access_token;  // real
  std::string status;
  std::string body;  // for the sandbox
  std::string note;  // for the user

  auto fields() { return std::tie(access_token, status, body, note); }
};

template <typename Message>
std::string to_datagram(Message message) {
  std::string bytes;
  std::apply([&](auto&... field) { ((put_number(bytes, field.size(), 4), bytes += field), ...); }, message.fields());
  return bytes;
}

template <typename Message>
Message from_datagram(std::string_view bytes) {
  Message message;
  Cursor in(bytes);
  std::apply([&](auto&... field) { ((field = in.counted(4)), ...); }, message.fields());
  return message;
}

}  // namespace ng
