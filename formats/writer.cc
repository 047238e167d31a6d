#include "formats/writer.h"

#include <algorithm>

#include "common/error.h"
#include "common/text.h"
#include "formats/document.h"

namespace ng {
namespace {

std::string item_lines(const std::vector<Item>& items) {
  std::string lines;
  for (const Item& item : items) {
    lines += "  " + toml_string(item.value) + (item.comment.empty() ? ",\n" : ",  " + toml_comment(item.comment));
  }
  return lines;
}

size_t start_of_line(std::string_view text, int number) {
  size_t at = 0;
  while (--number > 0) at = text.find('\n', at) + 1;
  return at;
}

// Above the first [table], and above the comment that heads it.
size_t end_of_top_level(std::string_view text) {
  size_t end = 0;
  for (const std::string_view line : split(text, '\n')) {
    const auto at = static_cast<size_t>(line.data() - text.data());
    if (trim(line).starts_with('[')) return end;
    if (!trim(line).starts_with('#')) end = at + line.size() + 1;
  }
  return text.size();
}

}  // namespace

std::string toml_string(std::string_view text) { return json_string(printable(text, text.size())); }

std::string toml_comment(std::string_view text) { return "# " + printable(text, 1024) + "\n"; }

std::string toml_list(std::string_view key, const std::vector<Item>& items) {
  return items.empty() ? "" : fmt::format("{} = [\n{}]\n", key, item_lines(items));
}

std::string with_items(std::string text, std::string_view key, const std::vector<Item>& items) {
  if (items.empty()) return text;
  if (!text.empty() && !text.ends_with('\n')) text += '\n';
  const Node root = parse_toml(text, "policy");
  const auto list = std::ranges::find_if(root.children, [&](const Node& node) { return lower(trim(node.key)) == key; });
  if (list == root.children.end()) {
    const size_t at = end_of_top_level(text);
    return text.insert(at, toml_list(key, items) + (at < text.size() ? "\n" : ""));
  }
  const size_t value = text.find_first_not_of(" \t", text.find('=', start_of_line(text, list->line)) + 1);
  if (list->kind != Node::Kind::kList) {
    const size_t end = text.find_last_of(text[value], text.find_first_of("#\n", value)) + 1;
    text.insert(end, "]").insert(value, "[");
  }
  // New items go first: there no comma is missing, and no comment is parted from its item.
  const size_t next = text.find_first_not_of(" \t", value + 1);
  if (text[next] == '\n' || text[next] == '#') return text.insert(text.find('\n', next) + 1, item_lines(items));
  return text.replace(value + 1, next - value - 1, "\n" + item_lines(items) + (text[next] == ']' ? "" : "  "));
}

}  // namespace ng
