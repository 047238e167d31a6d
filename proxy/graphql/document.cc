// Only the root of each definition is parsed. Arguments and nested selections cannot name a mutation, so of those only
// the brackets are followed. Nothing recurses.

#include "proxy/graphql/document.h"

#include <map>
#include <string>
#include <vector>

#include "common/limits.h"
#include "proxy/graphql/lexer.h"

namespace ng {
namespace {

constexpr std::string_view kBadSyntax = "the query is not well-formed GraphQL";

struct Roots {
  std::vector<std::string_view> fields;
  std::vector<std::string_view> spreads;
};

class DocumentReader {
 public:
  explicit DocumentReader(std::string_view document) : in_(document) {}

  Mutations read() && {
    definition();
    while (!in_.token().empty()) definition();
    std::set<std::string_view> spread;
    while (!mutations_.spreads.empty()) {
      const std::string_view name = mutations_.spreads.back();
      mutations_.spreads.pop_back();
      const auto found = fragments_.find(name);
      if (found == fragments_.end()) {
        in_.fail("the query uses a fragment that it does not define");
      } else if (spread.insert(name).second) {
        const auto& [fields, spreads] = found->second;
        mutations_.fields.insert(mutations_.fields.end(), fields.begin(), fields.end());
        mutations_.spreads.insert(mutations_.spreads.end(), spreads.begin(), spreads.end());
      }
    }
    return {{mutations_.fields.begin(), mutations_.fields.end()}, in_.flaw()};
  }

 private:
  bool take(std::string_view token) {
    if (in_.token() != token) return false;
    in_.advance();
    return true;
  }

  void expect(std::string_view token) {
    if (!take(token)) in_.fail(kBadSyntax);
  }

  std::string_view name() {
    const std::string_view token = in_.token();
    in_.at_name() ? in_.advance() : in_.fail(kBadSyntax);
    return token;
  }

  // If that bracket opens here, skips to behind its partner.
  void skip_group(std::string_view opening) {
    if (in_.token() != opening) return;
    std::string awaited;
    do {
      const size_t bracket = in_.token().size() == 1 ? std::string_view("([{)]}").find(in_.token()) : SIZE_MAX;
      if (bracket < 3) {
        awaited += ")]}"[bracket];
      } else if (in_.token().empty() || (bracket < 6 && in_.token()[0] != awaited.back())) {
        return in_.fail(kBadSyntax);
      } else if (bracket < 6) {
        awaited.pop_back();
      }
      if (awaited.size() > bound::kGraphqlDepth) return in_.fail("the query is nested too deeply");
      in_.advance();
    } while (!awaited.empty());
  }

  void skip_directives() {
    while (take("@")) {
      name();
      skip_group("(");
    }
  }

  void definition() {
    Roots of_query;
    Roots* roots = &of_query;
    if (take("fragment")) {
      const auto [fragment, is_new] = fragments_.try_emplace(name());
      if (!is_new) in_.fail("the query defines a fragment twice");
      roots = &fragment->second;
      expect("on");
      name();
    } else if (in_.token() == "query" || in_.token() == "mutation") {
      if (name() == "mutation") roots = &mutations_;
      if (in_.at_name()) name();
      skip_group("(");
    } else if (in_.token() != "{") {
      in_.fail(in_.token() == "subscription" ? "only queries and mutations pass, and this is a subscription"
                                             : kBadSyntax);
    }
    skip_directives();
    selections(*roots);
  }

  // An inline fragment's fields are root fields too.
  void selections(Roots& roots) {
    expect("{");
    for (size_t depth = 1; depth > 0 && in_.flaw().empty();) {
      if (take("}")) {
        --depth;
      } else if (!take("...")) {
        const std::string_view first = name();
        roots.fields.push_back(take(":") ? name() : first);
        skip_group("(");
        skip_directives();
        skip_group("{");
      } else if (in_.at_name() && in_.token() != "on") {
        roots.spreads.push_back(name());
        skip_directives();
      } else {
        if (take("on")) name();
        skip_directives();
        expect("{");
        ++depth;
      }
    }
  }

  GraphqlLexer in_;
  Roots mutations_;
  std::map<std::string_view, Roots> fragments_;
};

}  // namespace

Mutations mutations_in(std::string_view document) { return DocumentReader(document).read(); }

}  // namespace ng
