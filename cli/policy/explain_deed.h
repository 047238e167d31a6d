#pragma once

#include <string>

#include "common/event.h"
#include "review/explain.h"

namespace ng {

// The fetch, push or mutation that `explain` is asked about, if any. It is written as the request that a client would
// send, so that the proxy's own judge can answer.
struct Deed {
  bool fetch = false;
  std::string ref;
  std::string mutation;

  bool has_body() const { return !ref.empty() || !mutation.empty(); }
  void shape(Inquiry& inquiry);  // makes that request of the URL. Throws Error
  void judge(const Inquiry& inquiry, Explanation& answer) const;
  // Where the block is for want of a host or request, makes it ask for the narrow key instead.
  void name_entry(const Inquiry& inquiry, Event& block) const;
};

}  // namespace ng
