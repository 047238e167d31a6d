#pragma once

// What the manual says of flows, written the slow and obvious way. It shares no decision with the product: it reads a
// Policy's fields, and calls neither the matcher nor admit().

#include <functional>
#include <map>

#include "policies/policy.h"

namespace ng::model {

// What a client says first.
enum class Speech : uint8_t { kTls, kNamelessTls, kHttp, kHttp2, kOther, kQuic };

struct Attempt {
  Address address;
  Port port;
  Time began;
  Speech speech = Speech::kOther;
  Name name;            // for kTls and kHttp; it may be one label
  std::string request;  // for kHttp, such as "GET /ok"
};

enum class Fate : uint8_t { kRefused, kSpliced, kProxied };

// Whether a lapsed pin counts, as it does for a new flow while upstream still gives the same answer.
enum class Lapsed : uint8_t { kIsOver, kIsRenewed };

class Model {
 public:
  explicit Model(const std::optional<Address>& private_address, bool behind_proxy = false)
      : private_address_(private_address), behind_proxy_(behind_proxy) {}

  // Pins that the new rules leave no port are forgotten.
  void set_rules(const Policy& policy, const std::vector<Grant>& grants);
  // Upstream gave this address. False if the sandbox must not be told.
  bool answered(const Name& name, const Address& address, Time now);
  bool may_ask_upstream(const Name& name) const;
  bool was_given(const Name& name, const Address& address) const { return pins_.contains({name, address}); }
  bool opens(const Name& name, const std::optional<Address>& address, Port port) const;

  // Under --ask.
  bool gets_invented_address(const Name& name) const;
  bool waits(const Name& name, Port port) const;

  // The name that one label stands for, once the address has been given for it.
  Name full_name(const Attempt& attempt) const;
  Fate fate(const Attempt& attempt, Lapsed lapsed) const;
  // `owner` is the name that the address was invented for, if any.
  Fate fate_behind_proxy(const Attempt& attempt, const Name& owner, bool inspects) const;
  bool may_go_on(const Attempt& attempt, Fate carried) const;
  // The names whose pins let a flow in. It stays bound by their rules in the change that forgets those pins.
  std::vector<Name> admitting(const Attempt& attempt) const;
  bool outlives(const std::vector<Name>& admitted, const Attempt& attempt, Fate carried) const;
  bool allows_request(const Attempt& attempt) const;

  bool by_name(const Attempt& attempt, Lapsed lapsed) const;
  bool by_address(const Attempt& attempt, Lapsed lapsed) const;
  bool share_a_name(const Address& one, const Address& other) const;
  // Whether the address was given for a host whose rules make a name matter on this port.
  bool reads_names(const Attempt& attempt) const;
  // Whether it was given for a restricted host, so that TLS and HTTP must show a name.
  bool is_guarded(const Attempt& attempt) const;
  bool is_capped_by_name(const Attempt& attempt) const;
  bool is_capped_by_address(const Attempt& attempt) const;

 private:
  // What holds for one name, or for no name, at one address and port.
  struct Allowance {
    bool denied = false;
    std::vector<const Rule*> rules;  // none if it is not allowed
    bool withheld = false;           // the address is private, and nothing opens it on this port
    Verify verify = Verify::kAddress;
    bool has_requests = false;
    const LockedRegistry* registry = nullptr;
    bool has_cap = false;
    bool has_cap_by_name = false;
    bool has_secret = false;
    bool refuses_other_credentials = false;

    bool admits() const { return !rules.empty() && !withheld; }
  };

  Allowance allowance(const Name& name, const std::optional<Address>& address, Port port) const;
  Allowance allowance(const Attempt& attempt) const;
  bool is_withheld(const Allowance& found, const Name& name, const Address& address, Port port) const;
  bool has_a_port(const Name& name, const std::optional<Address>& address) const;
  // Whether the address was ever given for a name that is allowed on the port, even if withheld there, and meets the
  // condition.
  bool any_host(const Attempt& attempt, const std::function<bool(const Allowance&, Time expiry)>& condition) const;
  bool needs_proxy(const Attempt& attempt) const;
  bool accepts_name(const Attempt& attempt, Lapsed lapsed) const;

  std::optional<Address> private_address_;
  bool behind_proxy_;
  Policy policy_;  // with a rule for each grant
  std::map<std::pair<Name, Address>, Time> pins_;
};

}  // namespace ng::model
