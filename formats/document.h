#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ng {

// A value of a structured file. Parsers give this, so that their libraries stay in one file each.
struct Node {
  enum class Kind : uint8_t { kString, kInteger, kBoolean, kList, kTable, kOther };

  Kind kind = Kind::kOther;
  int line = 0;
  std::string key;             // if it is a member of a table
  std::string text;            // of a string, an integer or a boolean
  std::vector<Node> children;  // in the order of the file

  // The member with this key, or an empty node.
  const Node& operator[](std::string_view name) const {
    static const Node kAbsent;
    for (const Node& child : children) {
      if (child.key == name) return child;
    }
    return kAbsent;
  }
};

// Takes the result of decode_text(). Throws Error, starting with "PATH:LINE: ", also past the bounds on size and depth.
Node parse_toml(std::string_view text, const std::string& path);
// The same for YAML, and so JSON: a list of the documents, in which every scalar is a string.
Node parse_yaml(std::string_view text, const std::string& path);

}  // namespace ng
