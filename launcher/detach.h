#pragma once

#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <set>

namespace ng {

// For a child that is to finish its work although the launcher is killed: it leaves the session, takes no signals, and
// has only the descriptors that are `kept`.
inline void detach(const char* name, const std::set<int>& kept) {
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, nullptr);
  setsid();
  prctl(PR_SET_NAME, name);
  unsigned next = 0;
  for (const unsigned fd : kept) {
    if (fd > next) close_range(next, fd - 1, 0);
    next = fd + 1;
  }
  close_range(next, ~0U, 0);
}

}  // namespace ng
