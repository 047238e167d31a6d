#pragma once

#include <string_view>

namespace ng {

// The tokens of a GraphQL document (section 2.1 of the specification). It fails where servers could cut the text in
// different ways, and then stays at the end.
class GraphqlLexer {
 public:
  explicit GraphqlLexer(std::string_view text) : rest_(text) { advance(); }

  std::string_view token() const { return token_; }  // as it is written; empty at the end
  bool at_name() const;
  void advance();

  void fail(std::string_view flaw);
  std::string_view flaw() const { return flaw_; }  // the first

 private:
  void skip_ignored();
  size_t string_size();

  std::string_view rest_;
  std::string_view token_;
  std::string_view flaw_;
};

}  // namespace ng
