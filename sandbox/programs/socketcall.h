#pragma once

#include "common/fd.h"

namespace ng {

// 32-bit x86 programs ask for a socket with socketcall, whose arguments lie in memory, where a filter cannot see them
// and another thread can change them. So the kernel never runs that call. The filter passes it to the first process,
// which reads the arguments once, has the socket made from its own copy of them, and gives it to the caller.
//
// A short-lived child makes the socket, in the caller's network and with the caller's capabilities. It may be stopped
// or killed by the command, so it holds nothing but its end of a socket pair.
class Socketcalls {
 public:
  explicit Socketcalls(int listener);  // the filter's, or -1

  int listener() const { return listener_; }
  void take_call() const;  // when that is readable
  int results() const { return results_.get(); }
  void answer_call() const;  // when that is

 private:
  int listener_;
  Fd results_;
  Fd for_children_;
};

}  // namespace ng
