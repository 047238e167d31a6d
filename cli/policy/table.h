#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ng {

// Valid UTF-8 that cannot steer a terminal or reorder its neighbours; whatever else is in the bytes becomes \xNN.
std::string readable(std::string_view bytes);

// A value as people and as programs read it. Any bytes may go in: they stay text in every format.
struct Cell {
  std::string text;
  std::string json;
  bool numeric = false;
  std::string_view words;  // namegate's own, which go before `text` as prose
  bool alarming = false;

  Cell(std::string_view bytes);
  Cell(const std::string& bytes) : Cell(std::string_view(bytes)) {}
  Cell(const char* bytes) : Cell(std::string_view(bytes)) {}
  Cell(const std::vector<std::string>& list);
  static Cell number(uint64_t value);
  static Cell size(uint64_t bytes);
  // `words` must be a constant of the program, since Markdown takes it as it is.
  static Cell prose(std::string_view words, std::string_view bytes = "");

  std::string plain() const { return std::string(words) + text; }
};

// What the commands report, in one shape for four formats.
struct Table {
  std::string title;
  std::vector<std::string> columns;  // the keys in JSON; headings are made from them
  std::vector<std::vector<Cell>> rows;
  std::string totals;  // namegate's own sentence. Under it, a long table is folded in Markdown and HTML

  // These leave out empty columns, and rows past a few hundred.
  std::string text() const;
  std::string markdown(size_t most_bytes = SIZE_MAX) const;
  std::string html() const;
  std::string json() const;  // an array of objects, complete
};

std::string html_escaped(std::string_view text);
// "1 warning", "2 warnings"
std::string counted(uint64_t count, std::string_view noun);

}  // namespace ng
