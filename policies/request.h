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

// Repositories ("acme/lib-*", without ".git") or refs ("refs/heads/agent/**"). Stars are as in a RequestPattern, except
// that a final `**` needs a segment: "release/**" does not hold "release".
struct GitPattern {
  std::string text;

  bool matches(std::string_view name) const;
  bool covers(const GitPattern& other) const;  // true only if it matches all that `other` does
  auto operator<=>(const GitPattern&) const = default;
};

// One entry of `git_push`: "acme/app:refs/heads/agent/**". The ref starts with "refs/" and a segment without a star.
struct PushPattern {
  GitPattern repository;
  GitPattern ref;

  bool matches(std::string_view in, std::string_view name) const { return repository.matches(in) && ref.matches(name); }
  bool covers(const PushPattern& other) const { return repository.covers(other.repository) && ref.covers(other.ref); }
  auto operator<=>(const PushPattern&) const = default;
};

// Whether every server takes the text for the same repository or ref. A pattern's is tested without its stars.
bool is_repository_name(std::string_view name);
bool is_ref_name(std::string_view name);  // as git-check-ref-format has it, and under "refs/"
bool is_mutation_name(std::string_view name);

// As a policy would have them.
std::string text_of(const RequestPattern& pattern);
std::string text_of(const GitPattern& pattern);
std::string text_of(const PushPattern& pattern);

}  // namespace ng
