#pragma once

#include <cstdint>
#include <forward_list>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "common/limits.h"

// Parses as much of JSON, YAML and TOML as package managers write. The general libraries behind formats/document.h
// take longer than a run may spend on a large lock file, and none reads Yarn 1's syntax or bun's trailing commas.
namespace ng::lockfile {

// Lives in a Tree, followed by its descendants. A loop over it visits its children.
struct Value {
  enum class Kind : uint8_t { kAbsent, kScalar, kList, kTable };

  struct Iterator {
    const Value* at;
    const Value& operator*() const { return *at; }
    void operator++() { at += at->extent; }
    bool operator==(const Iterator&) const = default;
  };

  Value() = default;
  Value(Value&&) = default;  // not copied, as a copy would have no descendants

  Iterator begin() const { return {this + 1}; }
  Iterator end() const { return {this + extent}; }
  size_t size() const;
  explicit operator bool() const { return kind != Kind::kAbsent; }
  // The last member with this key, or an absent value. Linear in the number of members.
  const Value& operator[](std::string_view name) const;

  std::string_view key;
  std::string_view text;  // of a scalar
  uint32_t line = 0;
  uint32_t extent : 30 = 1;  // itself and its descendants
  Kind kind : 2 = Kind::kAbsent;
};

enum class Syntax : uint8_t {
  kJson,   // with trailing commas; null is absent
  kYaml,   // the root is the list of documents; no anchors or tags; a block scalar's text is left out
  kYarn1,  // a table's key is as it is written, quotes included
  kToml,   // each [[header]] is one more member with that key; a multi-line string is as it is written
};

// To keep a large TOML file's tree small: a [[key]] table that another follows is visited and then dropped. The root
// has what came before it.
struct Stream {
  std::string_view key;
  std::function<void(const Value& root, const Value& table)> visit;
};

// Points into the text, which has LF line endings and no NUL. Throws Fault.
class Tree {
 public:
  Tree(std::string_view text, Syntax syntax, const Stream& stream = {});
  const Value& root() const { return values_.front(); }

 private:
  std::vector<Value> values_;
  std::forward_list<std::string> unescaped_;
};

}  // namespace ng::lockfile
