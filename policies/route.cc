// A request is recognised loosely, by all that some server might take for git or GraphQL, and then passes only in the
// one spelling that real clients use.

#include "policies/route.h"

#include <absl/strings/str_join.h>

#include <algorithm>

#include "common/text.h"

namespace ng {
namespace {

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

struct Asked {
  Asked(std::string_view its_method, std::string_view target, const RequestPath& path)
      : method(its_method), segments(path.segments()), query(target.substr(std::min(target.find('?'), target.size()))) {
    // Some servers split at %2f, or ignore case, empty segments, ";parameters" or a format such as ".json".
    for (const std::string& segment : segments) {
      for (const std::string_view piece : split(segment, '/')) {
        const std::string name = lower(trim(piece.substr(0, piece.find_first_of(";?#"))));
        if (!name.empty() && !name.starts_with('.')) loose.push_back(name.substr(0, name.find('.')));
        if (name.ends_with(".git")) in_repository = loose.size();
      }
    }
  }

  bool reads() const { return method == "GET" || method == "HEAD"; }

  std::string_view method;
  std::span<const std::string> segments;
  std::string_view query;  // with its "?"
  std::vector<std::string> loose;
  size_t in_repository = SIZE_MAX;  // the word of `loose` that follows NAME.git
};

bool ends_in_refs(std::span<const std::string> path) {
  return path.size() >= 2 && path[path.size() - 2] == "info" && path.back() == "refs";
}

bool is_service(std::string_view word) {
  return is_one_of(word, {"git-upload-pack", "git-upload-archive", "git-receive-pack"});
}

// The repository and what follows the root of its LFS API. Both are empty if there is no such root.
std::pair<std::span<const std::string>, std::span<const std::string>> split_at_lfs(std::span<const std::string> path) {
  for (size_t at = 0; at + 1 < path.size(); ++at) {
    if (path[at] == "gitlab-lfs") return {path.first(at), path.subspan(at + 1)};
    if (path[at] == "info" && path[at + 1] == "lfs") return {path.first(at), path.subspan(at + 2)};
  }
  return {};
}

struct GitRequest {
  enum class Use : uint8_t { kUnclear, kFetch, kBesidePush, kPush, kBatch };
  Use use = Use::kUnclear;
  std::span<const std::string> repository;
  bool lfs = false;
};

GitRequest lfs_request(const Asked& asked) {
  using enum GitRequest::Use;
  const auto [repository, rest] = split_at_lfs(asked.segments);
  const bool known = !rest.empty() && rest.size() <= 3 && is_one_of(rest[0], {"objects", "locks", "verify"});
  if (known && asked.reads()) return {kFetch, repository, true};
  if (!known || !is_one_of(asked.method, {"POST", "PUT"})) return {.lfs = true};
  if (std::ranges::count(split_at_lfs(asked.loose).second, "batch") == 0) return {kBesidePush, repository, true};
  const bool plain = asked.method == "POST" && asked.query.empty() && rest.size() == 2 && rest[1] == "batch";
  return {plain ? kBatch : kUnclear, repository, true};
}

// gitprotocol-http(5), and the Batch API of Git LFS.
std::optional<GitRequest> git_request(const Asked& asked, bool fetch_is_listed) {
  using enum GitRequest::Use;
  const auto path = asked.segments;
  if (!asked.reads() && std::ranges::any_of(asked.loose, is_service)) {
    if (asked.method != "POST" || !asked.query.empty() || !is_service(path.back())) return GitRequest();
    return GitRequest{path.back() == "git-receive-pack" ? kPush : kFetch, path.first(path.size() - 1)};
  }
  if (ends_in_refs(asked.loose)) {
    if (!asked.reads() || !ends_in_refs(path)) return GitRequest();
    const auto use = is_one_of(asked.query, {"?service=git-upload-pack", ""}) ? kFetch
                     : asked.query == "?service=git-receive-pack"             ? kBesidePush
                                                                              : kUnclear;
    return GitRequest{use, path.first(path.size() - 2)};
  }
  if (!split_at_lfs(asked.loose).second.empty()) return lfs_request(asked);
  // The dumb protocol reads a repository's files, and writes them by WebDAV.
  const bool dumb = asked.in_repository < asked.loose.size() &&
                    is_one_of(asked.loose[asked.in_repository], {"head", "objects", "refs", "packed-refs"});
  return dumb && (fetch_is_listed || !asked.reads()) ? std::optional(GitRequest()) : std::nullopt;
}

// Empty unless the segments name one repository beyond doubt.
std::string repository_of(std::span<const std::string> segments) {
  std::string name = absl::StrJoin(segments, "/");
  if (name.ends_with(".git")) name.resize(name.size() - 4);
  const bool hides_slash = static_cast<size_t>(std::ranges::count(name, '/')) + 1 != segments.size();
  return is_repository_name(name) && !hides_slash && !name.ends_with(".git") ? name : "";
}

// `listed`: by `requests`, which have the say on fetches until some rule has `git_fetch`.
Route git_route(const Verdict& verdict, const GitRequest& request, bool listed) {
  using enum GitRequest::Use;
  const bool by_requests = listed && !verdict.has(&Rule::git_fetch);
  if (request.use == kFetch && by_requests) return {.reason = Reason::kAllowed};
  const auto kind = request.use == kPush    ? Route::Kind::kPush
                    : request.use == kBatch ? Route::Kind::kLfsBatch
                                            : Route::Kind::kGit;
  Route route{
      .kind = kind, .reason = Reason::kAllowed, .lfs = request.lfs, .repository = repository_of(request.repository)};
  if (request.use == kUnclear || route.repository.empty()) {
    route.reason = Reason::kCannotJudge;
    route.detail = "only git's smart protocol and LFS pass, with the method, path and query as git writes them";
    return route;
  }
  route.may_fetch = by_requests || verdict.lists_fetch(route.repository);
  route.refs = verdict.pushable_refs(route.repository);
  if (request.use == kBatch || (request.use == kFetch ? route.may_fetch : !route.refs.empty())) return route;
  route.reason = request.use == kFetch ? Reason::kFetchNotAllowed : Reason::kPushNotAllowed;
  route.entry = route.detail = printable(route.repository, bound::kGitNameBytes);
  return route;
}

// /graphql, /api/graphql, /v1/graphql and all below them. Elsewhere the word may be a repository's or a file's name, so
// it counts only at the end, and not in a bare download.
bool is_graphql(const Asked& asked) {
  const auto is_prefix = [](std::string_view word) {
    return word == "api" || (word.starts_with('v') && word.find_first_of("0123456789") == 1);
  };
  const auto first = std::ranges::find_if_not(asked.loose, is_prefix);
  if (first == asked.loose.end()) return false;
  const bool bare = asked.reads() &&
                    (asked.query.empty() ||
                     (asked.query.starts_with("?ref=") && asked.query.find_first_of("&;") == std::string_view::npos));
  return *first == "graphql" || (asked.loose.back() == "graphql" && !bare);
}

Route graphql_route(const Asked& asked, std::string_view target) {
  const bool plain = asked.method == "POST" && asked.query.empty() && target.ends_with("/graphql") &&
                     target.find("//") == std::string_view::npos &&
                     target.find_first_of("%;") == std::string_view::npos;
  if (plain) return {Route::Kind::kGraphql, Reason::kAllowed};
  return {Route::Kind::kGraphql, Reason::kCannotJudge,
          "send a POST to a plain path that ends in /graphql, with no query in the URL"};
}

}  // namespace

Route route_of(const Verdict& verdict, std::string_view method, std::string_view target) {
  const auto path = RequestPath::parse(target);
  if (!path) return {.reason = Reason::kBadPath};
  const bool listed = verdict.allows_request(method, *path);
  Route plain{.reason = listed ? Reason::kAllowed : Reason::kRequestNotAllowed};
  const bool has_git = verdict.has(&Rule::git_fetch) || verdict.has(&Rule::git_push);
  const bool has_graphql = verdict.has(&Rule::graphql_mutations);
  if (!has_git && !has_graphql) return plain;

  const Asked asked(method, target, *path);
  const auto git = has_git ? git_request(asked, verdict.has(&Rule::git_fetch)) : std::nullopt;
  if (!has_graphql || !is_graphql(asked)) return git ? git_route(verdict, *git, listed) : plain;
  if (git) return git_route(verdict, {}, listed);  // it could be either
  return listed ? graphql_route(asked, target) : plain;
}

}  // namespace ng
