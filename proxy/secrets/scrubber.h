#pragma once

#include <string>
#include <vector>

#include "proxy/http/buffer.h"
#include "proxy/secrets/held.h"

namespace ng {

// Masks secrets in a stream of bytes, however it is cut up.
//
// A tail that may be the start of a secret is held back until more comes. Were that decided by the whole secret, a
// sandbox that can have its guesses echoed would learn it a byte at a time, by watching what is held. So the first
// Search::kAnchor bytes alone decide. Those may get out when a cut falls among them; the rest never does.
class Scrubber {
 public:
  Scrubber() = default;
  // The secrets outlive the scrubber, and may be renewed under it.
  explicit Scrubber(std::vector<const HeldSecret*> secrets) : secrets_(std::move(secrets)) {}
  void add(const HeldSecret& secret) { secrets_.push_back(&secret); }
  bool active() const { return !secrets_.empty(); }

  void pass(Buffer& from, Buffer& to);
  void finish(Buffer& to);
  void scrub(std::string& whole) const;
  // Takes note of bytes that went round it, in which a secret may have begun.
  void skip(std::string_view bytes);
  bool has_masked() const { return has_masked_; }
  size_t memory_used() const { return seen_.size() + held_.size(); }

 private:
  std::vector<const HeldSecret*> secrets_;
  std::string seen_;  // the end of the stream, as it came
  std::string held_;  // the end of that, masked, and not passed on yet
  bool has_masked_ = false;
};

}  // namespace ng
