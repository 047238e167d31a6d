#pragma once

#include <string_view>

#include "policies/admission.h"

namespace ng {

// What a TCP client is speaking, from all that it has sent so far; `ended` if it will send no more. Once the result is
// complete, neither more bytes nor another split into packets would have changed it.
FirstBytes read_first_bytes(std::string_view bytes, bool ended = false);

// The same for one datagram.
FirstBytes read_datagram(std::string_view bytes);
// Whether the bytes begin an ordinary request of HTTP/1 to this host, which a web proxy would carry with no tunnel.
bool is_plain_request(std::string_view bytes, std::string_view authority);

}  // namespace ng
