#pragma once

#include <string>
#include <vector>

#include "sandbox/doors.h"

namespace ng {

struct ContainerMount {
  enum Kind : uint8_t { kBind, kVolume, kOther };
  Kind kind = kOther;
  std::string source;  // a path of the host, or a volume's name
  std::string target;  // absolute, and with no . or ..
  bool read_only = false;
  size_t option = 0;     // where the source is spelled: in which of the command's options,
  size_t source_at = 0;  // and from which byte
  bool has_subpath = false;
};

// A `docker run` or `podman run`, taken apart. Each option is spelled --NAME=VALUE, which an engine can read in only
// one way, so it runs what was judged.
struct ContainerCommand {
  std::vector<std::string> engine;  // the program and its own options
  std::vector<std::string> options;
  std::vector<std::string> anchor_options;  // those that choose the image, or that no container runs without
  std::vector<std::string> start_options;
  std::vector<std::string> image_and_arguments;

  // These are among `options` too.
  std::vector<ContainerMount> mounts;
  bool read_only = false;
  bool interactive = false;
  bool tty = false;

  // These are not: namegate carries them out.
  std::vector<std::string> env_files;
  std::vector<std::string> variables;  // NAME=VALUE, NAME or PREFIX*
  std::vector<PortPair> publish;
  std::string hostname;
  std::string hosts;      // lines for /etc/hosts
  bool no_hosts = false;  // the image keeps its own
};

// Throws Error, with the reason, for an option that would undo the gate or that it does not know.
ContainerCommand parse_container_command(const std::vector<std::string>& words);

// The entries of an --env-file, as for `variables`. Throws Error, which quotes no value.
std::vector<std::string> parse_env_file(std::string_view text, const std::string& path);

// The host's folder that a named volume shows, or nothing if it is the engine's own or a tmpfs. Throws Error for any
// other kind. `settings` are its driver, and the type, device and o among its options.
std::string folder_of_volume(const ContainerMount& volume, const std::vector<std::string_view>& settings);

// Throws Error unless an engine at this address is on this machine. `origin` says where the address is from.
void check_engine_is_local(std::string_view address, std::string_view origin);

}  // namespace ng
