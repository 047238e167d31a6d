#include "daemon/control_socket.h"

#include "common/text.h"
#include "daemon/policy_edit.h"
#include "formats/spelling.h"
#include "io/file.h"

namespace ng {

ControlSocket::ControlSocket(Loop& loop, const std::string& path, GateHandle& gate,
                             const std::vector<std::string>& command, bool pinned)
    : gate_(gate),
      policy_file_(real_path(gate.permissions().source.path)),
      pinned_(pinned),
      calls_(loop, [this](const api::Call& call) { on_turn(call); }),
      server_(loop, path, std::nullopt) {
  gate.hooks.describe = [words = printable(join(command, " "), 80), directory = real_path(".")](api::Sandbox& status) {
    status.command = words;
    status.directory = directory;
  };
}

void ControlSocket::start() {
  server_.start([this](const api::Call& call) { on_call(call); });
}

void ControlSocket::on_call(api::Call call) {
  // The socket is hidden from this run's sandbox, but another run's has the same user and may well see it.
  if (!call.from_our_network) {
    throw api::Failure(403, "a control socket answers only in the network namespace where `run` was started");
  }
  if (call.is("GET", api::kListRoute)) return call.answer(200, api::to_json(api::Sandboxes{{gate_.status()}}));
  call.id = gate_.id();
  calls_.add(std::move(call));
}

void ControlSocket::on_turn(const api::Call& call) {
  if (call.is("GET", api::kNoticesRoute)) return gate_.list_notices(call);
  if (!call.is("POST", api::kAnswersRoute)) return gate_.answer(call);
  gate_.take_answer(call, [this](const Target& target) { keep_in_policy(target); });
}

void ControlSocket::keep_in_policy(const Target& target) const {
  const PolicySource& source = gate_.permissions().source;
  const auto refuse = [&](std::string_view why, std::string_view fix) {
    throw api::Failure(409, fmt::format("{}; allow {} for this run, and {}", why, target.text(), fix));
  };
  if (!is_regular_file(policy_file_)) {
    refuse("this run has no policy file",
           fmt::format("start the next with --allow {} or --policy FILE", target.text()));
  }
  if (real_path(source.path) != policy_file_) {
    refuse("an update has replaced the policy that this run started with", "add it to the new one by hand");
  }
  if (pinned_) {
    refuse("--policy-sha256 pins the policy file", "add it to the file by hand, and give the next run the new SHA-256");
  }
  append_to_policy(policy_file_, source, target);
}

}  // namespace ng
