#pragma once

#include <optional>

#include "launcher/container/files.h"
#include "launcher/container/sweeper.h"
#include "launcher/container/variables.h"
#include "launcher/image_trust.h"
#include "sandbox/anchor.h"

namespace ng {

// A container of Docker's or podman's, behind a gate. The engine first starts an anchor: a container with no network,
// which runs only sandbox/programs/anchor.cc. The gate is joined to that, and the real container then shares its
// network. The process must have one thread until build() returns. All of it throws Error.
class Container final : public Enclosure {
 public:
  // Starts the anchor, for which the engine may have to fetch the image.
  Container(ContainerCommand command, const std::string& id, const std::vector<std::string>& exposed);

  ImageFiles image() const;
  const ContainerVariables& variables() const { return variables_; }
  bool reaches_hypervisor() const;  // the engine's filter of system calls leaves AF_VSOCK open

  // Adds to the spec those replacements for the host's files that a mount shows, and returns their paths on the host.
  std::vector<std::string> cover(const std::vector<SandboxSpec::File>& of_host, SandboxSpec& spec) const;
  // Makes the gate and the container. Of the spec it takes the environment, files, ports, and the paths to guard.
  Enclosure& build(const SandboxSpec& spec);

  GateSockets take_sockets() override { return std::move(sockets_); }
  uint64_t network() const override { return anchor_->network(); }
  void start(Loop& loop, std::function<void(int status)> on_exit) override;

 private:
  std::vector<ContainerMount> binds() const;
  void find_sources();
  Engine::Words anchor_mounts() const;
  void start_anchor();
  Engine::Words common_options() const;
  std::map<std::string, std::string> place_files(
      const std::vector<SandboxSpec::File>& files);  // returns those to copy in
  std::string write(const std::string& name, std::string_view bytes, mode_t mode) const;
  void on_signal(int signal);
  bool has_started() const;
  int status_of(int engines_status) const;
  void finish(int status);

  ContainerCommand command_;
  std::string id_;
  Engine engine_;
  ContainerVariables variables_;
  std::optional<Sweeper> sweeper_;
  std::optional<Anchor> anchor_;
  std::optional<ContainerFiles> files_;
  GateSockets sockets_;
  std::string anchor_name_;
  std::string name_;
  int lookup_status_ = 0;

  pid_t client_ = 0;
  time_t started_ = 0;
  bool has_run_ = false;  // as far as a signal has shown
  Fd output_;             // the client's
  Fd signals_;
  std::optional<Watch> signal_watch_;
  std::optional<Watch> anchor_watch_;
  std::function<void(int)> on_exit_;
};

}  // namespace ng
