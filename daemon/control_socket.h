#pragma once

#include "daemon/call_queue.h"
#include "daemon/gate_handle.h"

namespace ng {

// The API for the one sandbox of a run, which any id names.
class ControlSocket {
 public:
  // `pinned`: the policy file must keep its SHA-256. Throws Error.
  ControlSocket(Loop& loop, const std::string& path, GateHandle& gate, const std::vector<std::string>& command,
                bool pinned);
  void start();  // once the gate is open

 private:
  void on_call(api::Call call);
  void on_turn(const api::Call& call);
  void keep_in_policy(const Target& target) const;

  GateHandle& gate_;
  std::string policy_file_;  // its real path at the start, if there is one
  bool pinned_;
  api::CallQueue calls_;
  api::Server server_;
};

}  // namespace ng
