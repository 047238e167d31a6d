#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "common/address.h"
#include "common/ports.h"

namespace ng {

enum class Layer : uint8_t { kDns, kPacket, kTls, kHttp };

// Why something was let through or stopped. docs/log.md lists them.
enum class Reason : uint8_t {
  kNotAllowed,  // first, so that a default verdict denies
  kAllowed,
  kDenied,
  kBadName,
  kWrongPort,
  kNotPinned,
  kPinLapsed,
  kPrivateAddress,
  kForbiddenAddress,
  kNoRoute,
  kUpstreamFailed,
  kPinFailed,
  kDialFailed,
  kRevoked,
  // --upstream-proxy
  kProxyUnreachable,
  kProxyAuthentication,
  kProxyRefused,
  kIsProxy,
  // The name on the wire
  kNotTls,
  kNoSni,
  kBadClientHello,
  kWrongAddress,
  kTooSlow,
  kBadRequest,
  // Requests and secrets
  kWrongHost,
  kBadPath,
  kRequestNotAllowed,
  kFetchNotAllowed,
  kPushNotAllowed,
  kMutationNotAllowed,
  kCannotJudge,
  kForeignCredential,
  kNotForThisRequest,
  kNotARefresh,
  kNoSecret,
  kBadCertificate,
  kUntrustedByClient,
  kBadResponse,
  // --lock
  kNotInLock,
  kHashMismatch,
  // Limits
  kPinLimit,
  kConnectionLimit,
  kWildcardLimit,
  kQueryLimit,
  kUploadLimit,
  // The operator's doing
  kDoor,
  kGranted,
  // No decisions
  kFetched,      // a locked package's file or metadata has crossed
  kNote,         // allowed traffic will not work as it would with no gate; `detail` says why, and what would help
  kCutShort,     // a flow was ended with bytes that its server had not taken
  kAsked,        // under --ask, a name got an invented address, or a connection to that waits for an answer
  kSearchMiss,   // a refused lookup that was only a step along a search list
  kRecordsLost,  // the log has a gap here
};

std::string_view text_of(Layer layer);
std::string_view text_of(Reason reason);  // as in the log: "not_allowed"
std::string_view meaning(Reason reason);  // as in a message: "no rule allows it"
bool is_block(Reason reason);
bool is_dial_failure(Reason reason);  // of what is allowed

// One decision of a gate. Its strings are safe to show: whoever fills them in from hostile bytes calls printable().
struct Event {
  Layer layer = Layer::kPacket;
  Reason reason = Reason::kNotAllowed;
  std::string name;
  std::optional<Address> address;
  std::optional<Address> invented;  // that the client connected to instead
  std::optional<Port> port;
  std::string rule;            // the target that decided, as the policy has it
  std::string detail;          // more of the cause, in words
  std::string method;          // of an HTTP request
  std::string path;            // of an HTTP request, without its query
  std::string secret;          // the name of a secret that was added
  std::optional<Port> client;  // the port in the sandbox that it came from
  std::string program;         // that had that port. The reporter fills in this and the next two
  bool quiet = false;          // a block that the policy's `quiet` covers
  bool web_proxy = false;      // the destination is one, so no hint may allow it

  std::string entry;    // that `git_fetch`, `git_push` or `graphql_mutations` lacks, by the reason; may be empty
  std::string package;  // under --lock, as a package URL: "pkg:npm/left-pad@1.3.0"

  struct Download {
    bool metadata = false;
    bool whole = false;
    std::string digest;  // the lock file's, if the bytes matched it: "sha512:HEX"
    uint64_t bytes = 0;

    bool operator==(const Download&) const = default;
  };
  std::optional<Download> download;  // with kFetched

  struct Traffic {
    uint64_t sent = 0;
    uint64_t received = 0;
    uint64_t milliseconds = 0;
    std::optional<Endpoint> source;  // where the flow left the host from
    std::optional<Endpoint> proxy;   // and the upstream proxy that it went to

    bool operator==(const Traffic&) const = default;
  };
  std::optional<Traffic> traffic;  // when an admitted flow ends

  bool operator==(const Event&) const = default;
  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const Event& event) {
    return Hash::combine(std::move(hash), event.name, event.address.value_or(Address()),
                         event.port.value_or(Port()).number, event.detail, event.method, event.path, event.program);
  }
};

}  // namespace ng
