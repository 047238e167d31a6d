#pragma once

#include "daemon/call_queue.h"
#include "daemon/gate_handle.h"

namespace ng {

// `run --control-socket`: the API for the one sandbox of a run, which any id names.
class ControlSocket {
 public:
  ControlSocket(Loop& loop, const std::string& path, GateHandle& gate);  // throws Error
  void start();                                                          // once the gate is open

 private:
  void on_call(api::Call call);

  GateHandle& gate_;
  api::CallQueue calls_;
  api::Server server_;
};

}  // namespace ng
