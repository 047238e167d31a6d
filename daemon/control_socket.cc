#include "daemon/control_socket.h"

namespace ng {

ControlSocket::ControlSocket(Loop& loop, const std::string& path, GateHandle& gate)
    : gate_(gate),
      calls_(loop, [this](const api::Call& call) { gate_.answer(call); }),
      server_(loop, path, std::nullopt) {}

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

}  // namespace ng
