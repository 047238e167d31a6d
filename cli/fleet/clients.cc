// The commands that only put a question to the API.

#include <sys/prctl.h>

#include <filesystem>

#include "cli/fleet/commands.h"
#include "cli/fleet/text.h"
#include "cli/lock_options.h"
#include "cli/policy/output.h"
#include "common/text.h"
#include "daemon/client.h"
#include "daemon/request.h"
#include "daemon/run_sockets.h"
#include "formats/policy_file.h"
#include "formats/quantity.h"
#include "formats/text_file.h"
#include "formats/validate.h"
#include "io/file.h"
#include "launcher/provision.h"

namespace ng {
namespace {

class ApiCommand : public Command {
 protected:
  Option id_option() { return {"ID", &id_, "", "The sandbox", true}; }
  Usage with_shared_options(Usage usage, bool reports = true) {
    usage.options.push_back({"--socket", &socket_, "PATH", fmt::format("The API's socket (default: {})", socket_)});
    if (reports) usage.options.push_back({"--json", &json_, "", "Print the API's reply"});
    return usage;
  }
  // The id of a run leads to its own socket.
  api::Client client() const {
    const bool may_be_run = socket_ == api::kDefaultSocket && id_.starts_with("run-");
    return api::Client(may_be_run && api::Client(api::run_socket(id_)).is_listening() ? api::run_socket(id_) : socket_);
  }
  int report(const auto& reply, const std::string& text) const {
    print_out(json_ ? api::to_json(reply) : text);
    return 0;
  }

  std::string id_;

 private:
  std::string socket_{api::kDefaultSocket};
  bool json_ = false;
};

std::string policy_text(const std::string& path) { return decode_text(load_policy_file(path).text); }

class AttachCommand final : public ApiCommand {
 public:
  Usage usage() override {
    Usage usage = with_shared_options(
        {"attach",
         "Give a network namespace or a virtual machine a gate",
         "namegate attach job-17 --policy ci.toml --netns /run/netns/job-17",
         {id_option(),
          {"--policy", &request_.policy_name, "FILE", "The policy; with none, the sandbox is offline"},
          {"--phase", &request_.phase, "NAME", "Put the policy's rules for this phase in force"},
          {"--private", &privates_, "TARGET=CIDR", "Let a name resolve into this private range"},
          {"--netns", &request_.netns, "PATH", "A network namespace that has no network"},
          {"--device", &request_.device, "NAME", "The device to make there (default: eth0)"},
          {"--tap", &request_.tap, "NAME", "Or make a namespace with this TAP device, for a VMM to start in"},
          {"--tap-owner", &tap_owner_, "UID", "Who may open the TAP device (default: root)"},
          {"--tenant", &request_.tenant, "NAME", "Leave from this tenant's addresses"},
          {"--egress-ip", &request_.egress_ips, "ADDRESS", "Leave from this address of the host; one for each family"},
          {"--secret-from", &secret_from_, "NAME=SOURCE", "env:VAR, file:PATH or exec:PROGRAM (default: env:NAME)"}}});
    locks_.add_to(usage.options);
    return usage;
  }

  int run() override {
    if (!request_.policy_name.empty()) request_.policy = policy_text(request_.policy_name);
    if (!request_.netns.empty()) request_.netns = std::filesystem::absolute(request_.netns);
    const auto owner = parse_number(tap_owner_);
    if (!owner) throw Error("--tap-owner takes a uid, such as 1000");
    request_.tap_owner = *owner;
    if (!privates_.empty()) request_.privates = privates_;
    if (const auto locks = locks_.read()) request_.locks = *locks;
    const Policy policy = read_policy(policy_of({.policy = request_.policy,
                                                 .policy_name = request_.policy_name,
                                                 .privates = request_.privates,
                                                 .locks = request_.locks}));
    std::ranges::for_each(policy.lock_warnings, say);
    std::ranges::for_each(loopback_warnings(policy), say);
    gather_secrets(policy);
    const api::Sandbox sandbox = client().attach(id_, request_);
    if (!sandbox.note.empty()) say(sandbox.note);
    return report(sandbox, settings_text(sandbox) + sandbox.ca_certificate);
  }

 private:
  // Variables and files are read here, with the caller's own rights.
  void gather_secrets(const Policy& policy) {
    prctl(PR_SET_DUMPABLE, 0);
    for (const SecretSource& source : sources_for(policy, secret_from_)) {
      if (source.kind == SecretSource::Kind::kProgram) {
        request_.secret_programs[source.name] = Program(source.where).path();
      } else {
        request_.secrets[source.name] = Lease(source).value();
      }
    }
  }

  api::Attach request_;
  LockOptions locks_;
  std::string tap_owner_ = "0";
  std::vector<std::string> privates_;
  std::vector<std::string> secret_from_;
};

class UpdateCommand final : public ApiCommand {
 public:
  Usage usage() override {
    return with_shared_options({"update",
                                "Change a live sandbox's policy or phase",
                                "namegate update job-17 --phase test",
                                {id_option(),
                                 {"--policy", &request_.policy_name, "FILE", "The policy that replaces the old one"},
                                 {"--phase", &phase_, "NAME", "The phase to go into"},
                                 {"--no-phase", &no_phase_, "", "Leave only the rules that have no phases in force"}}});
  }

  int run() override {
    if (no_phase_ && !phase_.empty()) throw Error("--phase and --no-phase contradict each other; keep one");
    if (no_phase_ || !phase_.empty()) request_.phase = phase_;
    if (!request_.policy_name.empty()) request_.policy = policy_text(request_.policy_name);
    const api::Sandbox sandbox = client().update(id_, request_);
    if (!sandbox.note.empty()) say(sandbox.note);
    return report(sandbox, "");
  }

 private:
  api::Update request_;
  std::string phase_;
  bool no_phase_ = false;
};

class AllowCommand final : public ApiCommand {
 public:
  Usage usage() override {
    return with_shared_options({"allow",
                                "Let a live sandbox reach one more target, for a while",
                                "namegate allow job-17 api.example.com --for 30m",
                                {id_option(),
                                 {"TARGET", &target_, "", "A name, *.name, name:PORTS or an address range", true},
                                 {"--for", &duration_, "TIME", "How long, up to 24h; 0 ends a grant now", true}}});
  }

  int run() override {
    const auto duration = static_cast<uint64_t>(parse_duration(duration_).count());
    const api::Sandbox sandbox = client().allow(id_, {target_, duration});
    if (!sandbox.note.empty()) say(sandbox.note);
    return report(sandbox, "");
  }

 private:
  std::string target_;
  std::string duration_;
};

class DetachCommand final : public ApiCommand {
 public:
  Usage usage() override {
    return with_shared_options({"detach", "Take a sandbox's gate away", "namegate detach job-17", {id_option()}},
                               false);
  }

  int run() override {
    client().detach(id_);
    return 0;
  }
};

class ListCommand final : public ApiCommand {
 public:
  Usage usage() override { return with_shared_options({"list", "List the live sandboxes", "namegate list --json"}); }

  int run() override {
    const api::Sandboxes all = client().list();
    return report(all, list_text(all));
  }
};

class ShowCommand final : public ApiCommand {
 public:
  Usage usage() override {
    return with_shared_options(
        {"show", "Show a sandbox's grants, pins and flows", "namegate show job-17", {id_option()}});
  }

  int run() override {
    const api::Sandbox sandbox = client().show(id_);
    return report(sandbox, settings_text(sandbox) + activity_text(sandbox));
  }
};

}  // namespace

std::unique_ptr<Command> attach_command() { return std::make_unique<AttachCommand>(); }
std::unique_ptr<Command> update_command() { return std::make_unique<UpdateCommand>(); }
std::unique_ptr<Command> allow_command() { return std::make_unique<AllowCommand>(); }
std::unique_ptr<Command> detach_command() { return std::make_unique<DetachCommand>(); }
std::unique_ptr<Command> list_command() { return std::make_unique<ListCommand>(); }
std::unique_ptr<Command> show_command() { return std::make_unique<ShowCommand>(); }

}  // namespace ng
