#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ng {

// One string of a list in a policy that namegate writes.
struct Item {
  std::string value;
  std::string comment;
};

// Whatever the text holds, these give one line of TOML and no more.
std::string toml_string(std::string_view text);
std::string toml_comment(std::string_view text);
// "key = [", an item a line, "]". Nothing for no items.
std::string toml_list(std::string_view key, const std::vector<Item>& items);

// A valid policy's text with the items added to a top-level list, and all else as it was.
std::string with_items(std::string text, std::string_view key, const std::vector<Item>& items);

}  // namespace ng
