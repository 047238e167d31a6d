#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/error.h"
#include "formats/lock/lock_file.h"
#include "gate/activity.h"

// What travels through the API, as docs/openapi.yaml describes it. An empty string stands for a field left out.
namespace ng::api {

inline constexpr std::string_view kDefaultSocket = "/run/namegate/api.sock";

struct Attach {
  std::string policy;       // TOML; with none the sandbox is offline
  std::string policy_name;  // for messages
  std::string phase;
  std::optional<std::vector<std::string>> privates;  // TARGET=CIDR; never empty, so that older daemons can do without
  std::optional<std::vector<LockFile>> locks;        // the same
  std::string netns;                                 // a path, as the daemon sees it
  std::string device;                                // to make in `netns`; eth0 unless told
  std::string tap;
  uint64_t tap_owner = 0;
  std::string tenant;
  std::vector<std::string> egress_ips;
  std::map<std::string, std::string> secrets;             // values, by name
  std::map<std::string, std::string> secret_programs;     // paths, by name
  std::optional<std::vector<std::string>> secret_scopes;  // in place of those two; never empty

  bool operator==(const Attach&) const = default;
};

struct Update {
  std::optional<std::string> policy;
  std::string policy_name;
  std::optional<std::string> phase;  // empty: none
};

struct Grant {
  std::string target;
  uint64_t seconds = 0;  // from now
};

// To a question of --ask, or to a block.
struct Answer {
  std::string target;
  std::string answer;  // once, run, always or no
};

// What `watch` follows.
struct Notices {
  std::vector<LiveNotice> notices;
  std::vector<LiveQuestion> waiting;
};

// How the sandbox's end of the veth pair is set up or, behind a TAP device, how the guest must set itself up.
struct Network {
  struct Address {
    std::string address;  // with its prefix length
    std::string gateway;
  };
  std::string netns;
  std::string device;
  std::string mac;
  uint64_t mtu = 0;
  std::vector<Address> addresses;
  std::string nameserver;
  std::vector<std::string> search;  // for its resolv.conf, as the host has them
  std::vector<std::string> options;
};

struct Sandbox {
  std::string id;
  std::string error;  // why its gate is shut, if it is
  std::string policy_name;
  std::string phase;
  std::vector<Grant> grants;
  std::string tenant;
  std::vector<std::string> egress_ips;
  std::optional<Network> network;
  std::string ca_certificate;
  std::map<std::string, std::string> placeholders;
  std::optional<std::vector<LivePin>> pins;  // these three only when one sandbox is asked for
  std::optional<std::vector<LiveFlow>> flows;
  std::optional<std::vector<LiveQuestion>> waiting;  // and only under --ask
  std::string command;                               // of a run
  std::string directory;
  std::string note;  // on a grant that does not do just what it says
};

struct Sandboxes {
  std::vector<Sandbox> sandboxes;
};

struct Problem {
  std::string error;
};

// A request that was answered, or is to be answered, with this HTTP status.
class Failure : public Error {
 public:
  Failure(int code, std::string_view message) : Error("{}", message), status(code) {}
  int status;
};

// Throws Failure unless the id can be part of a URL and the name of a file.
void check_id(std::string_view id);

template <typename Message>
std::string to_json(const Message& message);

// A request with a misspelt field must not pass; a reply from a newer daemon must.
enum class Unknown : uint8_t { kRefuse, kIgnore };
// Throws Error, which never quotes a value.
template <typename Message>
Message from_json(std::string_view text, Unknown unknown = Unknown::kRefuse);

}  // namespace ng::api
