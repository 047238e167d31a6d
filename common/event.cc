#include "common/event.h"

namespace ng {
namespace {

struct Wording {
  std::string_view token;
  std::string_view meaning;
};

Wording wording(Reason reason) {
  using enum Reason;
  switch (reason) {  // clang-format off
    case kNotAllowed: break;
    case kAllowed: return {"allowed", "a rule allows it"};
    case kDenied: return {"denied", "the policy denies it"};
    case kBadName: return {"bad_name", "it is not a host name"};
    case kWrongPort: return {"wrong_port", "the host is allowed, but not on this port"};
    case kNotPinned: return {"not_pinned", "no allowed name resolved to this address"};
    case kPinLapsed: return {"pin_lapsed", "its pin lapsed, and a fresh lookup did not return this address"};
    case kPrivateAddress: return {"private_address", "the address is private"};
    case kForbiddenAddress: return {"forbidden_address", "the address is loopback, link-local, multicast or cloud metadata"};
    case kNoRoute: return {"no_route", "the host has no route or egress address for it"};
    case kUpstreamFailed: return {"upstream_failed", "the name is allowed, but the upstream resolver gave no usable answer"};
    case kPinFailed: return {"pin_failed", "the name is allowed, but the kernel did not take its pin"};
    case kDialFailed: return {"dial_failed", "it is allowed, but could not be reached"};
    case kRevoked: return {"revoked", "the rule that allowed it is gone"};
    case kProxyUnreachable: return {"proxy_unreachable", "it is allowed, but the upstream proxy could not be reached"};
    case kProxyAuthentication: return {"proxy_authentication", "it is allowed, but the upstream proxy answered 407"};
    case kProxyRefused: return {"proxy_refused", "it is allowed, but the upstream proxy refused it"};
    case kIsProxy: return {"is_proxy", "it is the upstream proxy, which would lead to every host"};
    case kNotTls: return {"not_tls", "the client did not speak TLS"};
    case kNoSni: return {"no_sni", "the ClientHello names no server"};
    case kBadClientHello: return {"bad_client_hello", "the ClientHello is malformed or too large"};
    case kWrongAddress: return {"wrong_address", "the name is allowed, but this sandbox was not given this address for it"};
    case kTooSlow: return {"too_slow", "the client did not say in time which host it wants"};
    case kBadRequest: return {"bad_request", "it is not well-formed, unambiguous HTTP"};
    case kWrongHost: return {"wrong_host", "the Host is not the name that the connection was admitted for"};
    case kBadPath: return {"bad_path", "the path could be read in more than one way"};
    case kRequestNotAllowed: return {"request_not_allowed", "the host is allowed, but not this method and path"};
    case kFetchNotAllowed: return {"fetch_not_allowed", "the policy does not allow a fetch from this repository"};
    case kPushNotAllowed: return {"push_not_allowed", "the policy does not allow this push"};
    case kMutationNotAllowed: return {"mutation_not_allowed", "the policy does not allow this GraphQL mutation"};
    case kCannotJudge: return {"cannot_judge", "the gate cannot tell what this git or GraphQL request would do"};
    case kForeignCredential: return {"foreign_credential", "it carries a credential that is not this sandbox's"};
    case kNotForThisRequest: return {"not_for_this_request", "the agent's own credential is only for its service; use a secret of your policy"};
    case kNotARefresh: return {"not_a_refresh", "only a refresh of your login can pass here; log in outside the sandbox"};
    case kNoSecret: return {"no_secret", "the host's secret is not available just now"};
    case kBadCertificate: return {"bad_certificate", "the server's certificate could not be verified"};
    case kUntrustedByClient: return {"untrusted_by_client", "the client does not trust the sandbox's CA"};
    case kBadResponse: return {"bad_response", "the server's response could not be passed on safely"};
    case kNotInLock: return {"not_in_lock", "it is not in the lock file"};
    case kHashMismatch: return {"hash_mismatch", "its bytes do not have the hash that the lock file lists"};
    case kPinLimit: return {"pin_limit", "the sandbox has too many pins"};
    case kConnectionLimit: return {"connection_limit", "the sandbox has too many connections, or opens them too fast"};
    case kWildcardLimit: return {"wildcard_limit", "the sandbox asked for too many new names under wildcards"};
    case kQueryLimit: return {"query_limit", "the sandbox sends too many queries"};
    case kUploadLimit: return {"upload_limit", "the rule's max_upload is spent"};
    case kDoor: return {"door", "the operator opened this port"};
    case kGranted: return {"granted", "the operator allowed it for a while"};
    case kFetched: return {"fetched", "the lock file lists it"};
    case kNote: return {"note", "it is allowed, but may not work as it would with no gate"};
    case kCutShort: return {"cut_short", "the server did not take all that was sent to it"};
    case kAsked: return {"asked", "no rule allows it yet"};
    case kSearchMiss: return {"search_miss", "it was refused, but was only a step along a search list"};
    case kRecordsLost: return {"records_lost", "events are missing from the log"};
  }  // clang-format on
  return {"not_allowed", "no rule allows it"};
}

}  // namespace

std::string_view text_of(Layer layer) {
  constexpr std::array<std::string_view, 4> kNames{"dns", "packet", "tls", "http"};
  return kNames.at(static_cast<size_t>(layer));
}

std::string_view text_of(Reason reason) { return wording(reason).token; }

std::string_view meaning(Reason reason) { return wording(reason).meaning; }

bool is_dial_failure(Reason reason) {
  using enum Reason;
  return reason == kDialFailed || reason == kProxyUnreachable || reason == kProxyAuthentication ||
         reason == kProxyRefused;
}

bool is_block(Reason reason) {
  using enum Reason;
  return reason != kAllowed && reason != kDoor && reason != kGranted && !is_dial_failure(reason) && reason != kNote &&
         reason != kAsked && reason != kFetched && reason != kCutShort && reason != kSearchMiss &&
         reason != kRecordsLost;
}

}  // namespace ng
