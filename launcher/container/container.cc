#include "launcher/container/container.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_replace.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>
#include <set>

#include "common/error.h"
#include "common/socket.h"
#include "common/text.h"
#include "io/file.h"
#include "io/path.h"
#include "launcher/container/mounts.h"
#include "sandbox/builder.h"
#include "sandbox/job.h"
#include "sandbox/name_files.h"

namespace ng {
namespace {

void append_words(Engine::Words& words, const Engine::Words& more) {
  words.insert(words.end(), more.begin(), more.end());
}

// A field of --mount, which is a record of CSV.
std::string path_field(std::string_view key, const std::string& path) {
  return fmt::format(R"("{}={}")", key, absl::StrReplaceAll(path, {{"\"", "\"\""}}));
}

std::string bind_option(const ContainerMount& bind) {
  return fmt::format("--mount=type=bind,{},{}{}", path_field("source", bind.source), path_field("target", bind.target),
                     bind.read_only ? ",readonly" : "");
}

}  // namespace

Container::Container(ContainerCommand command, const std::string& id, const std::vector<std::string>& exposed)
    : command_(std::move(command)), id_(id), engine_(command_.engine), variables_(command_, engine_) {
  if (command_.hostname.empty()) command_.hostname = id;
  find_sources();
  check_for_side_doors(binds(), {engine_.socket()}, exposed);
  sweeper_.emplace(engine_, id);
  check_not_mounted(binds(), {sweeper_->folder()}, "where namegate keeps this run's files",
                    "mount less, or set TMPDIR to another folder");
  start_anchor();
}

ImageFiles Container::image() const {
  return {[this](const std::string& path) { return files_->real(path); },
          [this](const std::string& path) { return files_->read(path); },
          [this](const std::string& path) { return !files_->is_the_images(path); }};
}

bool Container::reaches_hypervisor() const { return type_of("/dev/vsock") != 0 && anchor_->can_open(AF_VSOCK); }

std::vector<ContainerMount> Container::binds() const {
  std::vector<ContainerMount> found = command_.mounts;
  std::erase_if(found, [](const ContainerMount& mount) { return mount.kind != ContainerMount::kBind; });
  return found;
}

// A volume that was made earlier can be a bind mount in disguise.
void Container::find_sources() {
  std::optional<Engine::Words> volumes;
  for (ContainerMount& mount : command_.mounts) {
    if (mount.kind == ContainerMount::kBind) {
      // The engines differ on .. and on relative paths, so they are given the path that is judged here.
      const std::string given = std::exchange(mount.source, without_links(mount.source));
      std::string& option = command_.options.at(mount.option);
      if (mount.source.find_first_of(option.starts_with("--mount") ? ",\"\r\n" : ":") != std::string::npos) {
        throw Error("{} leads to {}, which that option cannot spell; rename it", printable(given),
                    printable(mount.source));
      }
      option.replace(mount.source_at, given.size(), mount.source);
    } else if (mount.kind == ContainerMount::kVolume && !mount.source.empty()) {
      if (!volumes) volumes = words_in(engine_.call({"volume", "ls", "--quiet"}));
      if (std::ranges::count(*volumes, mount.source) == 0) continue;
      const std::string listed = engine_.call(
          {"volume", "inspect",
           R"(--format={{printf "%s%c%s%c%s%c%s%c" .Driver 0 (index .Options "type") 0 (index .Options "device") 0 )"
           R"((index .Options "o") 0}})",
           mount.source});
      const std::string folder =
          folder_of_volume(mount, split(std::string_view(listed).substr(0, listed.rfind('\0')), '\0'));
      if (folder.empty()) continue;
      mount.kind = ContainerMount::kBind;
      mount.source = without_links(folder);
    }
  }
}

// What the engine would add unasked stays out of both containers.
Engine::Words Container::common_options() const {
  if (!engine_.is_podman()) return {"--rm"};
  return {"--rm", "--http-proxy=false", "--env-host=false", "--sdnotify=ignore", "--no-hosts", "--pid=private"};
}

// The binds whose sources exist. A tmpfs stands in for any other mount above one, or the engine would make that one's
// mount point in what lies beneath, which may be the host's.
Engine::Words Container::anchor_mounts() const {
  Engine::Words words;
  std::set<std::string> bound_at;
  for (const ContainerMount& bind : binds()) {
    if (type_of(bind.source) == 0) continue;
    words.push_back(bind_option(bind));
    bound_at.insert(bind.target);
  }
  for (std::set<std::string> taken = bound_at; const ContainerMount& mount : command_.mounts) {
    const auto is_below = [&](const std::string& target) { return is_within(target, mount.target); };
    if (std::ranges::none_of(bound_at, is_below) || !taken.insert(mount.target).second) continue;
    words.push_back(fmt::format("--mount=type=tmpfs,{}{}", path_field("target", mount.target),
                                engine_.is_podman() ? ",notmpcopyup" : ""));
  }
  return words;
}

void Container::start_anchor() {
  const std::string folder = parent_of(write("anchor/.keep", "", 0444));
  anchor_.emplace(folder);
  // An image that could guess this path could put a volume over it, with a program of its own.
  const std::string inside = "/dev/.namegate-" + absl::BytesToHexString(random_bytes(16));
  Engine::Words words{"run",
                      "--detach",
                      "--name=namegate-" + id_,
                      "--label=" + Sweeper::anchor_label(id_),
                      "--network=none",
                      "--user=0:0",
                      "--cap-drop=ALL",
                      "--cap-add=NET_ADMIN",
                      "--security-opt=no-new-privileges",
                      "--security-opt=label=disable",
                      "--no-healthcheck",
                      "--stop-signal=KILL",
                      "--log-driver=none",
                      "--hostname=" + command_.hostname,
                      "--workdir=" + inside,
                      fmt::format("--entrypoint={}/{}", inside, Anchor::kProgram),
                      bind_option({ContainerMount::kBind, folder, inside, true})};
  if (type_of("/proc/sys/net/ipv6") != 0) words.emplace_back("--sysctl=net.ipv6.conf.all.disable_ipv6=0");
  append_words(words, anchor_mounts());
  append_words(words, variables_.anchor_options());
  append_words(words, common_options());
  append_words(words, command_.anchor_options);
  words.push_back(command_.image_and_arguments[0]);
  anchor_name_ = trim(engine_.call(words, bound::kPullWait));
  if (!anchor_->accept()) {
    throw Error(
        "the engine's container cannot reach namegate in {}; the engine must run on this kernel, not in a "
        "virtual machine, and see that folder, which TMPDIR chooses",
        sweeper_->folder());
  }
  sweeper_->hold(anchor_->fd());
  files_.emplace(anchor_->open("/"), command_);
  variables_.read_image(command_.image_and_arguments[0], anchor_->open("/proc/self/environ"));
}

std::string Container::write(const std::string& name, std::string_view bytes, mode_t mode) const {
  std::string path = fmt::format("{}/{}", sweeper_->folder(), name);
  for (size_t end = sweeper_->folder().size(); (end = path.find('/', end + 1)) != std::string::npos;) {
    if (mkdir(path.substr(0, end).c_str(), 0) == 0) chmod(path.substr(0, end).c_str(), 0755);
  }
  const Fd file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0));
  must(file && write_all(file.get(), bytes) ? fchmod(file.get(), mode) : -1, "write " + path);
  return path;
}

// A file that goes into the container's own layer can be replaced there, as update-ca-certificates does. A mounted one
// cannot, so mounts are for where that layer is read-only or lies beneath another mount.
std::map<std::string, std::string> Container::place_files(const std::vector<SandboxSpec::File>& files) {
  const std::string hosts =
      fmt::format("127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n127.0.1.1 {}\n{}",
                  printable(command_.hostname), command_.hosts);
  std::map<std::string, SandboxSpec::File> mounted;
  for (const SandboxSpec::File& file :
       {SandboxSpec::File{kResolvConf, sandbox_resolv_conf(), 0644}, {kHostsFile, hosts, 0644}}) {
    if (std::ranges::count(command_.mounts, file.path, &ContainerMount::target) == 0) mounted[file.path] = file;
  }
  if (command_.no_hosts) mounted.erase(kHostsFile);
  std::map<std::string, std::string> copied;
  for (const SandboxSpec::File& file : files) {
    if (is_within(file.path, kGeneratedFolder)) {
      write(file.path.substr(1), file.bytes, file.mode);
      continue;
    }
    const std::string path = files_->future(file.path);
    if (path.empty()) continue;
    if (files_->is_writable_layer(path)) {
      copied[path] = file.bytes;
    } else if (files_->is_the_images(path) || (files_->mode(path) != 0 && !files_->is_unseen(path))) {
      mounted.emplace(path, file);
    }
  }

  // z lets SELinux's containers read them.
  Engine::Words& options = command_.options;
  if (!files.empty()) options.push_back(fmt::format("--volume={0}{1}:{1}:ro,z", sweeper_->folder(), kGeneratedFolder));
  for (size_t number = 0; const auto& [path, file] : mounted) {
    if (path.find(':') != std::string::npos)
      throw Error("cannot mount a file over {}; rename it without the colon", printable(path));
    const std::string option =
        fmt::format("--volume={}:{}:{},z", write(std::to_string(number++), file.bytes, file.mode), path,
                    (file.mode & S_IWUSR) != 0 ? "rw" : "ro");
    const auto same = std::ranges::find(command_.mounts, path, &ContainerMount::target);  // no path takes two mounts
    (same == command_.mounts.end() ? options.emplace_back() : options.at(same->option)) = option;
  }
  return copied;
}

std::vector<std::string> Container::cover(const std::vector<SandboxSpec::File>& of_host, SandboxSpec& spec) const {
  std::vector<std::string> covered;
  for (const SandboxSpec::File& file : of_host) {
    for (const ContainerMount& bind : binds()) {
      const std::string target = target_of(file.path, bind, command_.mounts, *files_);
      if (target.empty()) continue;
      spec.files.push_back({target, file.bytes, files_->mode(target) & 0444});
      if (covered.empty() || covered.back() != file.path) covered.push_back(file.path);
    }
  }
  return covered;
}

Enclosure& Container::build(const SandboxSpec& spec) {
  check_not_mounted(binds(), spec.hide, "which is a secret's source or the control socket",
                    "move that out of the mounted folder");
  Engine::Words words{"create", "--network=container:" + anchor_name_, "--pull=never"};
  if (engine_.is_podman()) words.push_back("--hostname=" + command_.hostname);  // Docker takes the anchor's
  const std::map<std::string, std::string> copied = place_files(spec.files);
  append_words(words, command_.options);
  for (const ContainerMount& bind : mounts_to_protect(spec.read_only, command_.mounts, *files_)) {
    const bool is_covered = std::ranges::count(spec.files, bind.target, &SandboxSpec::File::path) > 0;
    if (!is_covered) words.push_back(bind_option(bind));
  }
  std::vector<PortPair> publish = spec.publish;
  std::ranges::copy(command_.publish, std::back_inserter(publish));
  sockets_ = anchor_->make_gate(publish, spec.host_ports);

  Variables variables = variables_in(spec.environment);
  append_words(words, common_options());
  append_words(words,
               variables_.options(variables, [this](std::string_view text) { return write("variables", text, 0600); }));
  words.push_back("--label=" + Sweeper::label(id_));
  append_words(words, command_.image_and_arguments);
  name_ = trim(engine_.call(words));
  if (!copied.empty()) {
    Engine::Words copy{"cp", "-", name_ + ":/"};
    if (engine_.is_podman()) copy.insert(copy.begin() + 1, "--archive=false");  // or they would be its user's
    engine_.call(copy, bound::kEngineWait, files_->tar_of(copied));
  }
  // The engine removes a container that fails to start, and `start` does not tell why it did.
  const std::string found = engine_.call({"container", "inspect", "--format={{.Path}}\n{{.Config.WorkingDir}}", name_});
  const std::vector<std::string_view> lines = split(found, '\n');
  if (lines.size() > 1) {
    lookup_status_ =
        files_->lookup_status(std::string(lines[0]), variables["PATH"], path_from("/", std::string(lines[1])));
  }
  return *this;
}

void Container::start(Loop& loop, std::function<void(int status)> on_exit) {
  on_exit_ = std::move(on_exit);
  signals_ = catch_signals(/*of_children=*/true);
  signal_watch_.emplace(loop, signals_.get(), EPOLLIN, [this](uint32_t) {
    signalfd_siginfo got{};
    if (read(signals_.get(), &got, sizeof got) > 0) on_signal(static_cast<int>(got.ssi_signo));
  });
  anchor_watch_.emplace(loop, anchor_->fd(), EPOLLRDHUP, [this](uint32_t) {
    say(fmt::format("namegate-{}, which held the container's network, has ended; the container was killed", id_));
    finish(kSetUpFailed);
  });
  anchor_->serve_published(loop);
  Engine::Words words{"start", "--attach"};
  if (command_.interactive) words.emplace_back("--interactive");
  append_words(words, command_.start_options);
  words.push_back(name_);
  started_ = time(nullptr);
  // Ctrl-C would end some clients, and not reach the container. With -it, it is only a byte that the client reads.
  client_ = engine_.start(words, command_.interactive && command_.tty);
  output_.reset(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3));
  leave_standard_streams();
}

void Container::on_signal(int signal) {
  if (signal == SIGCHLD) {
    int status = 0;
    if (waitpid(client_, &status, WNOHANG | WUNTRACED) != client_) return;
    if (WIFSTOPPED(status)) return void(kill(getpid(), SIGSTOP));  // so that the shell sees a stopped job
    return finish(status_of(shell_status(status)));
  }
  if (signal == SIGTTIN || signal == SIGTTOU) return;  // for the client, which has had it too
  if (signal == SIGCONT || signal == SIGWINCH) return void(kill(client_, signal));
  // Not every client passes signals on, and none does before the container runs.
  has_run_ |= engine_.attempt({"kill", fmt::format("--signal={}", signal), name_}).has_value();
  if (!has_run_ && (signal == SIGINT || signal == SIGTERM || signal == SIGHUP || signal == SIGQUIT))
    finish(128 + signal);
}

bool Container::has_started() const {
  if (engine_.is_podman()) {
    // It may keep no events, and forgets a container that has ended; but only one that ran can have lost its reader.
    pollfd output{.fd = output_.get()};
    return engine_.attempt({"container", "inspect", "--format={{.State.Running}}", name_}) == "true\n" ||
           (lookup_status_ == 0 && poll(&output, 1, 0) == 1);
  }
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return engine_.attempt({"events", fmt::format("--since={}", started_ - 1),
                          fmt::format("--until={}.{:09}", now / 1s, (now % 1s) / 1ns), "--filter=container=" + name_,
                          "--filter=event=start", "--filter=event=die"}) != "";
}

// A client that fails exits with 125 if it is podman, and with 1 if it is Docker's: whether the container did not
// start, or its output could not be written.
int Container::status_of(int engines_status) const {
  if (engines_status != (engine_.is_podman() ? kSetUpFailed : 1)) return engines_status;
  if (has_started()) return 1;
  return lookup_status_ != 0 ? lookup_status_ : kSetUpFailed;
}

void Container::finish(int status) {
  signal_watch_.reset();
  anchor_watch_.reset();
  output_.reset();
  std::exchange(on_exit_, nullptr)(status);
}

}  // namespace ng
