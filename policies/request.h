#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

namespace ng {

// None if an escape is malformed.
std::optional<std::string> percent_decode(std::string_view text);

// The target without the lone `.` segments of its path, which mean nothing to any server (RFC 3986, 5.2.4).
std::string without_lone_dots(std::string_view target);

// The path of a request, split into decoded segments. It cannot hold a dot segment or another path trick.
class RequestPath {
 public:
  // From an origin-form request target; the query and lone dots are ignored. None if the path must be refused.
  static std::optional<RequestPath> parse(std::string_view target);

  const std::vector<std::string>& segments() const { return segments_; }  // "/a/" is "a" and ""

 private:
  std::vector<std::string> segments_;
};

// One entry of `requests`: "GET /simple/**". `**` is any number of segments, `*` is one that is not empty, and a
// star beside other text is any text within that segment.
class RequestPattern {
 public:
  RequestPattern() = default;
  RequestPattern(std::string method, std::vector<std::string> segments)
      : method_(std::move(method)), segments_(std::move(segments)) {}

  bool matches(std::string_view method, const RequestPath& path) const;
  // True only if every request that `other` matches is matched by this one too.
  bool covers(const RequestPattern& other) const;
  const std::string& method() const { return method_; }  // "*" for any
  const std::vector<std::string>& segments() const { return segments_; }

  auto fields() { return std::tie(method_, segments_); }  // for packing
  auto operator<=>(const RequestPattern&) const = default;

 private:
  std::string method_;
  std::vector<std::string> segments_;
};

std::string text_of(const RequestPattern& pattern);  // as a policy would have it

}  // namespace ng
