#pragma once

#include <linux/seccomp.h>

#include <cstdint>

#include "common/fd.h"

namespace ng {

// The command's filter passes two kinds of call to the first process, which has them done in the caller's place. A
// short-lived child does each. It may be stopped or killed by the command, so it holds nothing but its end of a socket
// pair.
class NotifiedCalls {
 public:
  explicit NotifiedCalls(int listener);  // the filter's, or -1

  int listener() const { return listener_; }
  void take_call() const;  // when that is readable
  int results() const { return results_.get(); }
  void answer_call() const;  // when that is

 private:
  int listener_;
  Fd results_;
  Fd for_children_;
};

struct Outcome {
  static constexpr int kLeftToKernel = -1;
  int error = 0;
  Fd made;             // the call's result, if that is a descriptor
  uint32_t flags = 0;  // of that
};

Outcome make_socket_for(const seccomp_notif& call);  // socketcall.cc
Outcome mount_proc_for(const seccomp_notif& call);   // proc_mount.cc

// The number in a column, from 0, of a line of a file in /proc. -1 if there is none.
long proc_number(int folder, const char* name, const char* line, int column);
Fd proc_folder(long thread);

}  // namespace ng
