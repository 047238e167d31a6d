#include "launcher/container/command_line.h"

#include <absl/strings/ascii.h>

#include <filesystem>
#include <map>
#include <span>

#include "common/error.h"
#include "common/limits.h"
#include "common/text.h"
#include "io/path.h"

namespace ng {
namespace {

enum class Goes : uint8_t { kNowhere, kToEngine, kToContainer, kToAnchor, kToBoth, kToStart };

// Options with one fate. Each is NAME or NAME/LETTER, and then = if it takes a value.
struct EngineOptions {
  std::string_view names;
  Goes goes = Goes::kNowhere;
  std::string_view refusal = {};
  std::string_view unless = {};  // patterns of the values that are not refused. A switch that is false never is
};

constexpr auto kEngineOptions = std::to_array<EngineOptions>({
    {"config= context/c= host/H= debug/D log-level/l= root= runroot= tmpdir= storage-driver= storage-opt= imagestore= "
     "cgroup-manager= events-backend= runtime= runtime-flag= conmon= network-config-dir= volumepath= transient-store "
     "syslog",
     Goes::kToEngine},
    {"remote/r url= connection= identity= tls tlsverify tlscacert= tlscert= tlskey=", Goes::kNowhere,
     "the gate is on this machine, so the engine must be too"},
});

constexpr auto kRunOptions = std::to_array<EngineOptions>({
    {"interactive/i tty/t init init-path= entrypoint= user/u= workdir/w= name= replace label/l= label-file= cidfile= "
     "pidfile= conmon-pidfile= group-add= cap-drop= read-only read-only-tmpfs volume/v= mount= tmpfs= "
     "image-volume= shm-size= storage-opt= sysctl= ulimit= umask= tz= domainname= passwd passwd-entry= group-entry= "
     "hostuser= personality= systemd= runtime= gpus= cgroupns= cgroup-conf= stop-signal= stop-timeout= timeout= "
     "log-opt= no-healthcheck health-cmd= health-interval= health-retries= health-start-interval= health-start-period= "
     "health-timeout= memory/m= memory-reservation= memory-swap= memory-swappiness= kernel-memory= oom-kill-disable "
     "oom-score-adj= pids-limit= cpus= cpu-shares/c= cpu-period= cpu-quota= cpu-rt-period= cpu-rt-runtime= "
     "cpuset-cpus= "
     "cpuset-mems= blkio-weight= blkio-weight-device= device-read-bps= device-read-iops= device-write-bps= "
     "device-write-iops= uidmap= gidmap= subuidname= subgidname= unsetenv= unsetenv-all",
     Goes::kToContainer},
    {"platform= arch= os= variant= cgroups= cgroup-parent= disable-content-trust", Goes::kToBoth},
    {"pull= quiet/q authfile= tls-verify", Goes::kToAnchor},
    {"detach-keys=", Goes::kToStart},
    {"rm env/e= env-file= publish/p= expose= hostname/h= add-host= no-hosts http-proxy"},

    {"network= net= network-alias= net-alias= link= ip= ip6= link-local-ip= mac-address= pod= pod-id-file=",
     Goes::kNowhere,
     "the container's only network is the gate; drop it, and open what is needed with --allow or --host-port"},
    {"dns= dns-search= dns-option= dns-opt=", Goes::kNowhere,
     "the gate answers every lookup; give namegate --upstream-dns or --dns-search instead"},
    {"publish-all/P", Goes::kNowhere, "namegate publishes the ports itself; name each, as in -p 8080:80"},
    {"privileged", Goes::kNowhere, "a privileged container can join the host's network; drop it"},
    {"cap-add=", Goes::kToContainer, "with that capability the container could change its network or leave it; drop it",
     "audit_write chown dac_override fowner fsetid ipc_lock kill lease linux_immutable net_bind_service net_raw "
     "setfcap setgid setpcap setuid sys_chroot sys_nice sys_ptrace sys_resource"},
    {"security-opt=", Goes::kToContainer, "it takes away some of what keeps the container in; drop it",
     "no-new-privileges* label[=:]* mask=* seccomp=*/* seccomp=*.json"},
    {"device= device-cgroup-rule=", Goes::kNowhere, "a device can lead to the host's disks or to a network; drop it"},
    {"pid= ipc= uts=", Goes::kToContainer, "it shares a namespace with programs outside the gate; drop it",
     "private shareable none"},
    {"userns=", Goes::kToContainer, "it shares a namespace with programs outside the gate; drop it",
     "host private nomap auto auto:* keep-id keep-id:*"},
    {"use-api-socket", Goes::kNowhere, "what the container starts through the engine runs outside the gate; drop it"},
    {"volumes-from= volume-driver= rootfs", Goes::kNowhere,
     "namegate cannot tell which of the host's files and sockets that shows; use an image, and name each mount with "
     "-v"},
    {"preserve-fds= preserve-fd=", Goes::kNowhere, "a descriptor can be a socket of the host's network; drop it"},
    {"annotation=", Goes::kNowhere, "runtimes take devices and hooks from annotations; drop it"},
    {"log-driver=", Goes::kToContainer, "the engine would send the container's output away, past the gate; drop it",
     "none local json-file k8s-file journald"},
    {"env-host env-merge=", Goes::kNowhere, "namegate must see each variable, to keep secrets out; name them with -e"},
    {"secret=", Goes::kNowhere, "the container could read it; give namegate --secret NAME@HOST instead"},
    {"detach/d", Goes::kNowhere, "the gate ends with namegate; drop it, and put namegate in the background"},
    {"restart=", Goes::kNowhere, "the gate ends with the container's first run; restart namegate instead", "no"},
    {"health-on-failure=", Goes::kToContainer, "the gate ends with the container's first run; use kill or stop",
     "none kill stop"},
    {"sdnotify=", Goes::kNowhere, "the service is namegate, not the container; drop it, and use Type=exec", "ignore"},
    {"attach/a=", Goes::kNowhere, "namegate attaches all output, and input with -i; use the shell to redirect them"},
    {"sig-proxy", Goes::kNowhere},
});

struct GivenOption {
  const EngineOptions* kind = nullptr;
  std::string name;
  bool takes_value = false;
  std::string value = "true";
};

// By its name, or by its letter after one dash.
std::optional<GivenOption> option_in(std::span<const EngineOptions> table, std::string_view spelled) {
  for (const EngineOptions& kind : table) {
    for (std::string_view entry : split(kind.names, ' ')) {
      const bool takes_value = entry.ends_with('=');
      entry.remove_suffix(takes_value ? 1 : 0);
      const std::vector<std::string_view> forms = split(entry, '/');
      if (spelled == fmt::format("--{}", forms[0]) || (forms.size() > 1 && spelled == fmt::format("-{}", forms[1])))
        return GivenOption{&kind, std::string(forms[0]), takes_value};
    }
  }
  return std::nullopt;
}

// The `inherited` ones go by their names only.
GivenOption find_option(std::span<const EngineOptions> table, std::string_view spelled,
                        std::span<const EngineOptions> inherited = {}) {
  if (auto found = option_in(inherited, spelled); found && spelled.starts_with("--")) return *std::move(found);
  if (auto found = option_in(table, spelled)) return *std::move(found);
  throw Error("the engine's option {} is not known to namegate, which cannot tell that it is safe; drop it",
              printable(spelled));
}

// As Go's pflag reads them, up to the first word that is none. `at` moves there.
std::vector<GivenOption> take_options(std::span<const EngineOptions> table, const std::vector<std::string>& words,
                                      size_t& at, std::span<const EngineOptions> inherited = {}) {
  std::vector<GivenOption> given;
  while (at < words.size() && words[at].size() > 1 && words[at].starts_with('-')) {
    std::string rest = words[at++];
    if (rest == "--") break;
    while (rest != "-") {
      const bool is_long = rest.starts_with("--");
      const std::string spelled = rest.substr(0, is_long ? rest.find('=') : 2);
      GivenOption& option = given.emplace_back(find_option(table, spelled, inherited));
      const std::string after = rest.substr(spelled.size());
      rest = "-";
      if (after.starts_with('=')) {
        option.value = after.substr(1);
      } else if (!option.takes_value) {
        if (after.starts_with('-')) find_option(table, "--");
        rest += after;
      } else if (!after.empty()) {
        option.value = after;
      } else if (at < words.size()) {
        option.value = words[at++];
      } else {
        throw Error("the engine's option {} needs a value", spelled);
      }
    }
  }
  return given;
}

bool switch_value(const std::string& name, const std::string& value) {
  if (is_one_of("1 t T true True TRUE", value)) return true;
  if (is_one_of("0 f F false False FALSE", value)) return false;
  throw Error("{} is true or false, not \"{}\"", name, printable(value));
}

void check_allowed(const GivenOption& option) {
  const EngineOptions& kind = *option.kind;
  if (kind.refusal.empty()) return;
  if (!option.takes_value) {
    if (option.value == "false") return;
    throw Error("--{} is refused: {}", option.name, kind.refusal);
  }
  if (kind.unless.empty()) throw Error("--{} is refused: {}", option.name, kind.refusal);
  const std::string value = option.name == "cap-add" ? lower(option.value) : option.value;
  for (std::string_view each : option.name == "cap-add" ? split(value, ',') : std::vector<std::string_view>{value}) {
    if (option.name == "cap-add" && each.starts_with("cap_")) each.remove_prefix(4);
    if (!is_one_of(kind.unless, std::string(each)))
      throw Error("--{}={} is refused: {}", option.name, printable(option.value), kind.refusal);
  }
}

ContainerMount checked_mount(ContainerMount mount, const std::string& text) {
  const auto is_in_name = [](char c) { return absl::ascii_isalnum(c) || c == '_' || c == '.' || c == '-'; };
  if (mount.kind == ContainerMount::kVolume && !std::ranges::all_of(mount.source, is_in_name)) {
    throw Error("\"{}\" is no volume's name; start a path with / or ./", printable(mount.source));
  }
  if (!mount.target.starts_with('/') || (mount.kind == ContainerMount::kBind && mount.source.empty())) {
    throw Error("the mount \"{}\" needs a source, and a target that starts with /", printable(text));
  }
  mount.target = std::filesystem::path(mount.target + "/").lexically_normal().parent_path();
  return mount;
}

// [SOURCE:]TARGET[:OPTIONS]
ContainerMount parse_volume(const std::string& text) {
  const std::vector<std::string_view> parts = split(text, ':');
  if (parts.size() < 2) return checked_mount({ContainerMount::kVolume, "", text}, text);
  if (parts.size() > 3) throw Error("-v {} has too many colons; use --mount", printable(text));
  const bool is_path = text.starts_with('/') || text.starts_with('.');
  ContainerMount mount{is_path ? ContainerMount::kBind : ContainerMount::kVolume, std::string(parts[0]),
                       std::string(parts[1])};
  for (const std::string_view each : parts.size() == 3 ? split(parts[2], ',') : std::vector<std::string_view>()) {
    constexpr std::string_view kKnown =
        "ro rw z Z O U copy nocopy cached delegated consistent private rprivate slave rslave shared rshared exec "
        "noexec "
        "nosuid nodev bind rbind";
    if (!is_one_of(kKnown, std::string(each)))
      throw Error("the option \"{}\" of -v {} is not known to namegate; drop it", printable(each), printable(text));
    mount.read_only |= each == "ro" || each == "O";  // podman's overlay keeps changes from the host too
  }
  return checked_mount(std::move(mount), text);
}

// KEY=VALUE,... The engines differ on quotes, capitals and repeated keys, so those are refused.
ContainerMount parse_mount(const std::string& text) {
  const auto refuse = [&](std::string_view why) { return Error("--mount {} is refused: {}", printable(text), why); };
  if (text.find_first_of("\"\r\n") != std::string::npos) throw refuse("it has quotes or a line break; use -v");
  std::map<std::string, std::string> fields;
  size_t source_at = 0;
  for (const std::string_view field : split(text, ',')) {
    std::string key(field.substr(0, field.find('=')));
    const std::string value = key.size() < field.size() ? std::string(field.substr(key.size() + 1)) : "true";
    if (is_one_of("volume-opt volume-driver", key))
      throw refuse("such a volume can show any of the host's files; use type=bind");
    if (is_one_of("src source", key)) {
      if (key == field) throw refuse("its source has no value; write source=PATH");
      source_at = field.data() - text.data() + key.size() + 1;
      key = "source";
    }
    if (is_one_of("dst dest destination", key)) key = "target";
    if (key == "ro") key = "readonly";
    constexpr std::string_view kKnown =
        "type source target readonly consistency bind-propagation bind-nonrecursive bind-recursive volume-nocopy "
        "volume-label volume-subpath tmpfs-size tmpfs-mode tmpcopyup notmpcopyup relabel chown U z Z nosuid nodev "
        "noexec";
    if (!is_one_of(kKnown, key))
      throw refuse(fmt::format("namegate does not know its key \"{}\"; drop it", printable(key)));
    if (trim(value) != value) throw refuse(fmt::format("its {} has space around it; drop that", key));
    if (!fields.emplace(key, value).second && key != "volume-label")
      throw refuse(fmt::format("it gives {} twice; keep one", key));
  }
  const std::string type = fields.emplace("type", "volume").first->second;
  if (!is_one_of("bind volume tmpfs image", type)) throw refuse("its type must be bind, volume, tmpfs or image");
  const ContainerMount::Kind other = type == "volume" ? ContainerMount::kVolume : ContainerMount::kOther;
  return checked_mount({type == "bind" ? ContainerMount::kBind : other, fields["source"], fields["target"],
                        fields.contains("readonly") && is_one_of("true 1", fields["readonly"]), 0, source_at,
                        fields.contains("volume-subpath")},
                       text);
}

// [ADDRESS:]HOST_PORTS:PORTS[/tcp]
void add_published(std::string_view text, std::vector<PortPair>& into) {
  const auto refuse = [&](std::string_view why) { return Error("-p {} is refused: {}", printable(text), why); };
  std::string_view ports = text.ends_with("/tcp") ? text.substr(0, text.size() - 4) : text;
  for (const std::string_view loopback : {"127.0.0.1:", "[::1]:"}) {
    if (ports.starts_with(loopback)) ports.remove_prefix(loopback.size());
  }
  if (ports.find('/') != std::string_view::npos) throw refuse("only TCP can be published");
  const std::vector<std::string_view> sides = split(ports, ':');
  if (sides.size() > 2) throw refuse("ports are published on the host's loopback only; drop the address");
  if (sides.size() < 2 || sides[0].empty()) throw refuse("namegate picks no port; name both, as in -p 8080:80");
  const auto range = [](std::string_view side) {
    std::string pair(side);
    std::ranges::replace(pair, '-', ':');
    return parse_port_pair(pair);
  };
  const PortPair outer = range(sides[0]);
  const PortPair inner = range(sides[1]);
  const int more = outer.to - outer.from;
  if (more < 0 || more != inner.to - inner.from) throw refuse("give ranges of one length, each from low to high");
  if (into.size() + more >= bound::kDoorPorts)
    throw refuse(fmt::format("at most {} ports can be published", bound::kDoorPorts));
  for (int step = 0; step <= more; ++step)
    into.push_back({static_cast<uint16_t>(outer.from + step), static_cast<uint16_t>(inner.from + step)});
}

// NAME:ADDRESS or NAME=ADDRESS
std::string hosts_line(const std::string& text) {
  const size_t end = std::min(text.find_first_of(":="), text.size());
  std::string address = text.substr(std::min(end + 1, text.size()));
  if (address.starts_with('[') && address.ends_with(']')) address = address.substr(1, address.size() - 2);
  if (address == "host-gateway") {
    throw Error("--add-host {} is refused: the host is behind the gate; use namegate's --host-port, and 127.0.0.1",
                printable(text));
  }
  if (end == 0 || !Address::parse(address)) throw Error("--add-host takes NAME:ADDRESS, not \"{}\"", printable(text));
  return fmt::format("{} {}\n", address, printable(text.substr(0, end)));
}

void take_note(const GivenOption& option, ContainerCommand& command) {
  const auto& [kind, name, takes_value, value] = option;
  if (name == "host") check_engine_is_local(value, "--host");
  if (name == "interactive") command.interactive = value == "true";
  if (name == "tty") command.tty = value == "true";
  if (name == "read-only") command.read_only = value == "true";
  if (is_one_of("volume mount init-path", name)) {
    ContainerMount& mount = command.mounts.emplace_back(
        name == "mount"    ? parse_mount(value)
        : name == "volume" ? parse_volume(value)
                           : checked_mount({ContainerMount::kBind, value, "/run/podman-init", true}, value));
    mount.option = command.options.size();
    mount.source_at += fmt::format("--{}=", name).size();
  }
  if (name == "tmpfs") {
    command.mounts.push_back(
        checked_mount({.target = value.substr(0, value.find(':')), .option = command.options.size()}, value));
  }
  if (name == "env-file") command.env_files.push_back(value);
  if (name == "env" && (value.empty() || value.starts_with('='))) throw Error("-e takes NAME or NAME=VALUE");
  if (name == "env") command.variables.push_back(value);
  if (name == "hostname") command.hostname = value;
  if (name == "add-host") command.hosts += hosts_line(value);
  if (name == "no-hosts") command.no_hosts = value == "true";
  if (name == "sig-proxy" && value == "false")
    throw Error("--sig-proxy=false is refused: namegate passes signals on; drop it");
  if (name == "publish") {
    for (const std::string_view each : split(value, ',')) add_published(each, command.publish);
  }
}

void apply_option(GivenOption option, ContainerCommand& command) {
  if (!option.takes_value) option.value = switch_value("--" + option.name, option.value) ? "true" : "false";
  check_allowed(option);
  take_note(option, command);
  const std::string word = fmt::format("--{}={}", option.name, option.value);
  const Goes goes = is_one_of("--userns=host --security-opt=seccomp=*", word) ? Goes::kToBoth : option.kind->goes;
  if (goes == Goes::kToEngine) command.engine.push_back(word);
  if (goes == Goes::kToContainer || goes == Goes::kToBoth) command.options.push_back(word);
  if (goes == Goes::kToAnchor || goes == Goes::kToBoth) command.anchor_options.push_back(word);
  if (goes == Goes::kToStart) command.start_options.push_back(word);
}

}  // namespace

ContainerCommand parse_container_command(const std::vector<std::string>& words) {
  constexpr std::string_view kExample = "`-- docker run IMAGE` or `-- podman run IMAGE`";
  if (words.empty()) throw Error("there is no container to run; end with {}", kExample);
  const std::string program = words[0].substr(words[0].rfind('/') + 1);
  if (program == "sudo") throw Error("put sudo before namegate, not before the engine");
  if (!is_one_of("docker podman", program)) {
    throw Error("{} is no engine that namegate knows; end with {}, or use `namegate run`", printable(words[0]),
                kExample);
  }
  ContainerCommand command{.engine = {words[0]}};
  size_t at = 1;
  for (GivenOption& option : take_options(kEngineOptions, words, at)) apply_option(std::move(option), command);
  if (at < words.size() && words[at] == "container") ++at;
  if (at == words.size() || words[at] != "run") {
    throw Error("only `{} run` can be gated; the manual's page on containers has recipes for builds and Compose",
                program);
  }
  const auto inherited = program == "podman" ? kEngineOptions : std::span<const EngineOptions>();
  for (GivenOption& option : take_options(kRunOptions, words, ++at, inherited))
    apply_option(std::move(option), command);
  if (command.no_hosts && !command.hosts.empty()) throw Error("--no-hosts leaves --add-host no file; drop one");
  if (at == words.size() || words[at].empty() || words[at].starts_with('-')) {
    throw Error("there is no image to run; name one after the options of `{} run`", program);
  }
  command.image_and_arguments.assign(words.begin() + static_cast<ptrdiff_t>(at), words.end());
  return command;
}

std::vector<std::string> parse_env_file(std::string_view text, const std::string& path) {
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  std::vector<std::string> entries;
  size_t number = 0;
  for (std::string_view line : split(text, '\n')) {
    ++number;
    if (line.ends_with('\r')) line.remove_suffix(1);
    line.remove_prefix(std::min(line.find_first_not_of(" \t"), line.size()));
    if (line.empty() || line.starts_with('#')) continue;
    if (line.find('\0') != std::string_view::npos) throw Error("{} is not text in UTF-8; save it as that", path);
    const std::string_view name = line.substr(0, line.find('='));
    if (name.empty() || name.find_first_of(" \t\r") != std::string_view::npos) {
      throw Error("{}:{}: write NAME or NAME=VALUE, with no space in the name and no `export`", path, number);
    }
    entries.emplace_back(line);
  }
  return entries;
}

std::string folder_of_volume(const ContainerMount& volume, const std::vector<std::string_view>& settings) {
  const auto refuse = [&](std::string_view why) { return Error("the volume {} is refused: {}", volume.source, why); };
  if (settings.size() == 4 && settings[0] == "local") {
    const std::string type(settings[1]);
    const std::string_view device = settings[2];
    const std::string flags = fmt::format(",{},", settings[3]);
    const bool is_bind = type == "bind" || is_one_of("*,bind,* *,rbind,*", flags);
    if (type.empty() && device.empty() && !is_bind) return "";
    if (type == "tmpfs" && !is_one_of("*bind* *move*", flags)) return "";
    if (is_bind && (type.empty() || is_one_of("none bind local volume", type)) && device.starts_with('/')) {
      if (volume.has_subpath) throw refuse("volume-subpath hides which folder it binds; mount that one with -v");
      return std::string(device);
    }
  }
  throw refuse(
      "namegate cannot tell which files and sockets it shows, as it is no local volume, tmpfs or bind of an absolute "
      "path; mount it on the host, and name that folder with -v");
}

void check_engine_is_local(std::string_view address, std::string_view origin) {
  if (address.empty() || address.starts_with("unix://")) return;
  throw Error(
      "{} names an engine that is not on a Unix socket here; the gate is on this machine, so the engine must be too",
      origin);
}

}  // namespace ng
