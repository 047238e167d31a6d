#include "cli/run.h"
#include "common/error.h"
#include "common/text.h"
#include "formats/configuration.h"
#include "formats/policy_file.h"
#include "formats/text_file.h"
#include "io/file.h"
#include "launcher/sha256.h"

namespace ng {
namespace {

class Run final : public Command {
 public:
  explicit Run(RunOptions* options = nullptr) : options_(options ? *options : own_) {}

  Usage usage() override {
    PolicySource& source = options_.source;
    std::vector<Option> options{
        {"--policy", &source.path, "FILE", "The policy; with none, and no --allow or --preset, the sandbox is offline"},
        {"--policy-sha256", &sha256_, "HEX", "Refuse to run unless the policy file has this SHA-256"},
        {"--allow", &source.allow, "TARGET", "Allow a name, *.name, name:PORTS or an address range"},
        {"--preset", &source.presets, "NAME", "Allow what a tool needs; see `namegate presets`"},
        {"--secret", &source.secrets, "NAME@HOST", "Give the sandbox a placeholder in $NAME, and HOST the real value"},
        {"--phase", &source.phase, "NAME", "Put the policy's rules for this phase in force"},
        {"--log", &options_.log, "FILE", "Append every verdict to FILE as JSON lines"},
        {"--fail-on-block", &options_.fail_on_block, "", "Exit 77 if the command succeeds but something was blocked"},
        {"--control-socket", &options_.control_socket, "PATH", "Take `namegate update` and `allow` on this socket"},
        {"--ask", &options_.ask, "", "Hold connections to unlisted names until `namegate watch` or `allow` answers"},
        {"--quiet", &options_.quiet, "", "Print no blocks and no summary"},
        {"--tap", &options_.tap, "NAME", "Give the sandbox's link to a TAP device, for a virtual machine"},
        {"COMMAND", &options_.command, "", "The program to run, and its arguments"},
    };
    options_.locks.add_to(options);
    std::ranges::move(options_.host_and_sandbox_options(), std::back_inserter(options));
    return {"run", "Run a command that can reach only what is allowed",
            "namegate run --allow pypi.org --allow files.pythonhosted.org -- pip install requests", std::move(options),
            kRunFailed};
  }

  int run() override {
    PolicySource& source = options_.source;
    if (!source.path.empty()) source.text = load_policy_file(source.path).text;
    if (!sha256_.empty()) {
      options_.pinned = true;
      if (source.path.empty()) throw Error("--policy-sha256 has no file to check; add --policy FILE");
      if (const std::string actual = sha256_hex(source.text); actual != lower(trim(sha256_))) {
        throw Error("{} has changed: its SHA-256 is {}, not {}; review it, then update --policy-sha256", source.path,
                    actual, printable(sha256_));
      }
    }
    source.presets = with_own_registries(source.presets, /*shown=*/false);
    const bool offline =
        source.path.empty() && source.allow.empty() && source.presets.empty() && source.privates.empty();
    if (offline && !options_.quiet && is_regular_file("namegate.toml")) {
      say(fmt::format("{}./namegate.toml is used only if --policy names it",
                      options_.complete ? "" : "the sandbox is offline; "));
    }
    return run_sandbox(options_);
  }

 private:
  RunOptions own_;
  RunOptions& options_;
  std::string sha256_;
};

}  // namespace

std::vector<Option> host_options(HostOptions& into) {
  return {
      {"--upstream-dns", &into.upstream_dns, "ADDRESS[:PORT]", "The resolver to ask (default: the host's)"},
      {"--dns-search", &into.dns_search, "DOMAIN", "A search domain of sandboxes, besides the host's"},
      {"--treat-as-public", &into.treat_as_public, "CIDR", "Let allowed names resolve into this private range"},
      {"--egress-ip", &into.egress_ip, "ADDRESS", "Leave from this address of the host; one for each family"},
      {"--upstream-proxy", &into.upstream_proxy, "URL|env:VAR", "Leave through this web proxy, unseen by the sandbox"},
      {"--no-proxy", &into.no_proxy, "TARGET", "Reach this directly, not through the proxy (default: $no_proxy)"},
      {"--invented-range", &into.invented_range, "CIDR",
       "Where the gate's invented addresses lie; one for each family"},
      {"--upstream-ca", &into.upstream_ca, "FILE", "Trust these roots too, for terminated TLS and an HTTPS proxy"},
      {"--secret-from", &into.secret_from, "NAME=SOURCE", "env:VAR, file:PATH or exec:PROGRAM (default: env:NAME)"},
  };
}

std::vector<Option> RunOptions::host_and_sandbox_options() {
  std::vector<Option> options{
      {"--private", &source.privates, "TARGET=CIDR", "Let a name resolve into this private range"},
      {"--isolate", &isolate, "", "Show only the system, toolchains and the working directory, and few variables"},
      {"--write", &write, "PATH", "With --isolate, let the command write to this path too"},
      {"--env", &env, "NAME", "With --isolate, pass this variable too; NAME=VALUE sets it"},
      {"--expose", &expose, "PATH", "Show a path or socket that would be hidden; read-only with --isolate"},
      {"--hide", &hide, "PATH", "Hide this path too"},
      {"--read-only", &read_only, "PATH", "Keep this file or folder from being changed, moved or replaced"},
      {"--publish", &publish, "[HOST_PORT:]PORT", "Make a port of the sandbox reachable on the host's loopback"},
      {"--host-port", &host_ports, "PORT[:HOST_PORT]", "Make a port of the host's loopback reachable in the sandbox"},
      {"--user", &user, "NAME", "Run as this user, after sudo"},
  };
  std::ranges::move(host_options(host), std::back_inserter(options));
  return options;
}

std::unique_ptr<Command> run_command() { return std::make_unique<Run>(); }
std::unique_ptr<Command> run_command_with(RunOptions& options) { return std::make_unique<Run>(&options); }

}  // namespace ng
