#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "policies/matcher.h"

namespace ng {

// What `explain` is asked: one host on some ports, and for a URL, one request.
struct Inquiry {
  Target target;
  std::string scheme;  // "http" or "https" for a URL
  std::string method;  // empty without a request
  std::string path;
  std::optional<Address> resolves_to;

  // "a.test", "a.test:22", "https://a.test/path" or "POST https://a.test/path". Throws Error.
  static Inquiry parse(std::string_view text);
};

// The ports that share a verdict.
struct Explanation {
  Ports ports;
  Verdict verdict;
  const RequestPattern* pattern = nullptr;  // that lets the request through
  std::vector<const Secret*> secrets;
};

std::vector<Explanation> explain(const Matcher& matcher, const Host& host, const Inquiry& inquiry);

}  // namespace ng
