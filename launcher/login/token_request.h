#pragma once

#include "common/fd.h"
#include "policies/link.h"
#include "proxy/secrets/refresh_message.h"
#include "proxy/tls/origin_trust.h"

namespace ng {

struct TokenResponse {
  int status = 0;
  std::string body;
};

// Trades a refresh token for new tokens (RFC 6749, section 6), over a socket that is connected to the URL's host.
// Nothing is sent unless the host proves who it is. Waits, and throws Error.
TokenResponse request_tokens(Fd socket, OriginTrust& trust, const Link& url, const RefreshOrder& order,
                             const std::string& refresh_token);

}  // namespace ng
