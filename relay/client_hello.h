#pragma once

#include <string>
#include <string_view>

#include "common/event.h"
#include "common/name.h"

namespace ng {

struct ClientHello {
  bool complete = true;  // if not, more bytes are needed
  Reason reason = Reason::kBadClientHello;
  Name name;                  // if the reason is kAllowed
  std::string shown;          // if it is kBadName: what was sent instead, printable
  bool offers_http1 = false;  // by ALPN
  bool offers_http2 = false;
};

// Reads the server name from all that a client has sent so far. How the bytes were split into packets or records
// never changes the result, and neither does what follows the ClientHello's last record.
ClientHello read_client_hello(std::string_view bytes);

// A fatal alert that fits a refusal.
std::string tls_alert(Reason reason);

}  // namespace ng
