#pragma once

#include <functional>
#include <vector>

#include "policies/admission.h"
#include "relay/flow.h"

namespace ng {

// The way of one flow from an invented address to a real one. The flow owns it, and its gate fills it in.
struct Detour {
  bool waiting = false;      // for the operator's answer
  bool once = false;         // that answer lets this flow through, and no later one
  bool half_closed = false;  // so the client may have given up
  Event block;               // to record if the flow ends while it waits
};

// --upstream-proxy, as the relay needs to know it.
class UpstreamProxy {
 public:
  virtual ~UpstreamProxy() = default;

  virtual const WebProxy& url() const = 0;
  // Calls back, at once or after a lookup, when addresses() has all that there is to have.
  virtual void find(std::weak_ptr<std::function<void()>> done) = 0;
  virtual const std::vector<Address>& addresses() const = 0;
  virtual Owned<SSL, SSL_free> tls_client() = 0;
  // Finds out whether it inspects such TLS as this flow's. `done` runs later, with a recorded failure or kAllowed.
  virtual std::unique_ptr<Dial> probe(Flow& flow, const Name& shown, bool further,
                                      std::function<void(Reason)> done) = 0;
};

// What the relay asks of its gate.
class Gatekeeper {
 public:
  virtual ~Gatekeeper() = default;

  // `once`, here and below, is that of the flow's Detour.
  virtual const Matcher& matcher(bool once) const = 0;
  virtual const Host& host() const = 0;
  // ng::admit(), with the sandbox's pins after the flow's `own`, which last as long as it does.
  virtual Admission admit(const Address& address, Port port, const FirstBytes& first, std::vector<Pin> own, Time since,
                          bool once) const = 0;
  // Where else the client would have gone for the host that it wants at this address. `shown` is its name, if any.
  virtual std::vector<Address> other_addresses(const Address& address, Port port, const Name& shown,
                                               bool once) const = 0;
  virtual UpstreamProxy* proxy_for(const Name& name, const Address& address, Port port) const = 0;  // or null
  virtual bool needs_detour(const Address& address) const = 0;  // it is invented, under --ask
  // `found` runs in a later turn, if the detour still lives, with an address that admit() has yet to judge. Or with
  // none, and then the cause is recorded.
  using Found = std::function<void(std::optional<Address>)>;
  virtual std::shared_ptr<Detour> find_host(const Address& invented, Port port, std::optional<Port> client,
                                            Found found) = 0;
  // Looks a name up as if the sandbox had asked. If that starts, `done` runs in a later turn.
  virtual bool look_up(const Name& name, Family family, std::function<void()> done) = 0;
  virtual void record(const Event& event) = 0;
  // Records a block and calls `refuse`: at once or, when the client's program has been named, in a later turn.
  virtual void record_then(const Event& block, std::function<void()> refuse) = 0;
  // The count of bytes sent under a rule that has a max_upload. It stays where it is for as long as the gate does.
  virtual uint64_t& uploaded(const Rule& rule) = 0;
};

}  // namespace ng
