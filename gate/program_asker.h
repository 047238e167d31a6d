#pragma once

#include <functional>
#include <map>
#include <string>

#include "common/address.h"
#include "common/loop.h"
#include "common/ports.h"

namespace ng {

// Which program of a sandbox has this socket? One datagram: this, and then the sandbox's id.
// The answer is the number, and then the name, which is empty if it is not known.
struct ProgramQuestion {
  uint64_t number = 0;
  Time asked;
  Port client;
  Endpoint peer;  // with the default address: any server, as a lookup may go to
};

// The worker's end of the socket on which its launcher names programs, since the worker cannot read /proc.
class ProgramAsker {
 public:
  using Answered = std::function<void(uint64_t number, std::string name)>;  // the name is printable

  ProgramAsker(Loop& loop, Fd socket);

  // The question's number, or 0 if none could be asked. `answered` runs in a later turn, or never.
  uint64_t ask(ProgramQuestion question, std::string_view sandbox, Answered answered);
  void forget(uint64_t number) { waiting_.erase(number); }
  // For a launcher that is stopped or slow: nothing more is asked of it until it is heard from.
  void pause() { paused_ = true; }

 private:
  void receive();

  Fd socket_;
  Watch watch_;
  std::map<uint64_t, Answered> waiting_;
  uint64_t last_number_ = 0;
  bool paused_ = false;
};

}  // namespace ng
