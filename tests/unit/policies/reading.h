#pragma once

#include <gmock/gmock.h>

#include "common/error.h"
#include "formats/policy_file.h"
#include "policies/matcher.h"

namespace ng {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Lines = std::vector<std::string>;

inline Policy policy_of(const std::string& text) { return read_policy({.path = "p.toml", .text = text}); }

inline std::string error_of(const auto& step) {
  try {
    step();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

inline bool passes(const Matcher& matcher, std::string_view host, std::string_view method, std::string_view path,
                   uint16_t port = 443) {
  return matcher.judge(*Name::parse(host), {port}).allows_request(method, RequestPath::parse(path).value());
}

}  // namespace ng
