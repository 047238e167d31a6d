#pragma once

#include "policies/request.h"
#include "policies/target.h"

// The words of policies and flags, as people write them. Each function throws Error, with the cause and the fix.
namespace ng {

// `default_ports` stand where none are written: Ports::web() to allow, Ports::all() to deny.
Target parse_target(std::string_view text, const Ports& default_ports = Ports::web());
RequestPattern parse_pattern(std::string_view text);  // "GET /simple/**"
GitPattern parse_repository(std::string_view text);   // "acme/lib-*", with or without .git
PushPattern parse_push(std::string_view text);        // "acme/app:refs/heads/agent/**"
std::string parse_mutation(std::string_view text);    // "createPullRequest"
Name parse_user_name(std::string_view text);          // Unicode becomes punycode
uint16_t parse_port(std::string_view text);           // 1 to 65535
// "192.0.2.1", "192.0.2.1:53", "2001:db8::1" or "[2001:db8::1]:53"
Endpoint parse_endpoint(std::string_view text, uint16_t default_port);

}  // namespace ng
