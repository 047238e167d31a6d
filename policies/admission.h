#pragma once

#include <span>

#include "policies/matcher.h"

namespace ng {

// A name for which this sandbox was given an address.
struct Pin {
  Name name;
  std::vector<Name> aliases;  // the CNAME targets that led there
  Time expiry;
};

struct Destination {
  Address address;
  AddressClass address_class = AddressClass::kForbidden;
  Port port;
};

// What a client has sent so far, as far as a decision can turn on it. relay/first_bytes.h reads it.
struct FirstBytes {
  enum class Kind : uint8_t {
    kNone,
    kTls,        // a ClientHello
    kMethod,     // so far, the start of a usual HTTP method
    kHttp,       // a request line of HTTP/1
    kQuic,       // a datagram that opens QUIC
    kAmbiguous,  // a server might take it for TLS or HTTP, and we can read no name from it
    kOther,
  };

  Kind kind = Kind::kNone;
  bool complete = false;          // no more bytes can change this
  Name name;                      // the server name, or the Host of a request that the proxy has read
  Reason flaw = Reason::kNotTls;  // why there is no name
  std::string shown;              // what stood in place of a name, printable
  bool like_tls = false;          // of kAmbiguous: it has the version of TLS or SSL 3, or may yet
  bool linked = false;            // a locked download is expected from that name, so the proxy must check its hash
  bool for_proxy = false;         // a request as only a web proxy gets them. It bears on the hint alone
};

struct Admission {
  enum class Action : uint8_t {
    kRefuse,
    kWait,     // hold the client's bytes. If the verdict allows, the server may speak meanwhile
    kSplice,   // pass the bytes on unread
    kInspect,  // the proxy reads them. For plain HTTP it asks again with each request's Host
  };

  Action action = Action::kRefuse;
  Verdict verdict;                  // with kPinLapsed, a fresh lookup of `name` may change the answer
  Layer layer = Layer::kPacket;     // kPacket: by address, whatever name the flow has shown
  Name name;                        // whose flow it is; empty under an address rule
  std::vector<Pin> pins;            // those that admit it
  bool for_hash = false;            // it is inspected only for a locked download
  bool needs_probe = false;         // nothing may pass before it is known whether the upstream proxy inspects it
  SmallVector<const Rule*> capped;  // the rules whose max_upload counts its bytes
};

// The one decision on a flow. New flows, updates, `explain` and `check` all come here.
// `pins` are the address's, live or lapsed; of several for one name, the first counts. A pin is live for a flow if it
// had not expired by `since`, when the flow began. No clock enters, so waiting never earns a weaker rule.
Admission admit(const Matcher& matcher, std::span<const Pin> pins, const Destination& destination,
                const FirstBytes& first, Time since);

// What becomes of that decision if the flow is to leave through the upstream proxy, which may be one that `inspects`
// TLS. It admits nothing that admit() has not.
Admission through_proxy(Admission admission, const Matcher& matcher, Port port, const FirstBytes& first,
                        std::optional<bool> inspects);

// It leads to loopback or to a cloud's metadata, or whoever resolves it would read it as an address.
bool is_forbidden_name(const Name& name);

// Under --ask: whether the operator may be asked about a connection that no rule allows. Without a port: whether the
// name may have an invented address, for such a connection to go to.
bool may_ask(const Matcher& matcher, const Name& name, std::optional<Port> port = std::nullopt);

}  // namespace ng
