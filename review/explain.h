#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "policies/admission.h"
#include "policies/route.h"

namespace ng {

// What a gate does when a new sandbox looks a name up, connects to the answer and shows the name: in plain HTTP if the
// scheme is "http", in TLS if it is "https", and otherwise as the port expects. Without a name there is no lookup, and
// without a destination the answer is some public address.
Admission rehearse(const Matcher& matcher, const Name& name, Port port, const std::optional<Destination>& destination,
                   std::string_view scheme = "");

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
  Route route;                              // of the request, if requests are limited
  std::vector<const Secret*> secrets;
};

std::vector<Explanation> explain(const Matcher& matcher, const Host& host, const Inquiry& inquiry);

}  // namespace ng
