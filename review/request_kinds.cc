#include "review/request_kinds.h"

#include <algorithm>
#include <set>

#include "common/text.h"
#include "formats/syntax.h"
#include "review/regions.h"

namespace ng {
namespace {

// Whether some segment matches both. Each holds one star at most.
bool segments_overlap(std::string_view a, std::string_view b) {
  if (a.find('*') == a.npos) std::swap(a, b);
  const size_t star = a.find('*');
  if (star == a.npos) return a == b;
  const std::string_view start = a.substr(0, star);
  const std::string_view end = a.substr(star + 1);
  const size_t other = b.find('*');
  if (other == b.npos) return !b.empty() && b.size() + 1 >= a.size() && b.starts_with(start) && b.ends_with(end);
  return (b.starts_with(start) || start.starts_with(b.substr(0, other))) &&
         (b.ends_with(end) || end.ends_with(b.substr(other + 1)));
}

std::vector<RequestPattern> forms_of(RequestKind kind) {
  if (kind == RequestKind::kGraphql) return {parse_pattern("POST /**/graphql"), parse_pattern("POST /graphql/**")};
  if (kind == RequestKind::kPush) {
    return {parse_pattern("POST /**/git-receive-pack"), parse_pattern("POST /*/**/info/lfs/*/**"),
            parse_pattern("PUT /*/**/info/lfs/*/**"), parse_pattern("PUT /**/*.git/**")};
  }
  return {parse_pattern("POST /**/git-upload-pack"), parse_pattern("GET /**/info/refs"),
          parse_pattern("* /*/**/info/lfs/*/**"), parse_pattern("GET /**/*.git/objects/**")};
}

}  // namespace

bool patterns_overlap(const RequestPattern& first, const RequestPattern& second) {
  if (first.method() != second.method() && first.method() != "*" && second.method() != "*") return false;
  const std::vector<std::string>& a = first.segments();
  const std::vector<std::string>& b = second.segments();
  std::set<std::pair<size_t, size_t>> reached{{0, 0}};  // how much of each some path can use up
  for (const auto& [i, j] : reached) {                  // what is added sorts later, so it is visited too
    if (i < a.size() && (a[i] == "**" || (j < b.size() && b[j] == "**"))) reached.emplace(i + 1, j);
    if (j < b.size() && (b[j] == "**" || (i < a.size() && a[i] == "**"))) reached.emplace(i, j + 1);
    if (i < a.size() && j < b.size() && segments_overlap(a[i], b[j])) reached.emplace(i + 1, j + 1);
  }
  return reached.contains({a.size(), b.size()});
}

bool is_keyed(const Verdict& verdict, RequestKind kind) {
  if (kind == RequestKind::kGraphql) return verdict.has(&Rule::graphql_mutations);
  return verdict.has(&Rule::git_fetch) || (kind == RequestKind::kPush && verdict.has(&Rule::git_push));
}

bool may_match(const RequestPattern& pattern, RequestKind kind) {
  std::vector<std::string> segments = pattern.segments();
  for (std::string& segment : segments) segment = lower(segment);
  const RequestPattern loose(pattern.method(), std::move(segments));
  return std::ranges::any_of(forms_of(kind), [&](const RequestPattern& form) { return patterns_overlap(loose, form); });
}

bool passes_unjudged(const Verdict& verdict, RequestKind kind) {
  return verdict.allowed() && !is_keyed(verdict, kind) &&
         std::ranges::any_of(patterns_of(verdict), [&](const RequestPattern* each) { return may_match(*each, kind); });
}

}  // namespace ng
