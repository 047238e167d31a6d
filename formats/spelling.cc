#include "formats/spelling.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

namespace ng {
namespace {

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char c : a) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i <= b.size(); ++i) {
      const size_t replaced = diagonal + (c == b[i - 1] ? 0 : 1);
      diagonal = row[i];
      row[i] = std::min({replaced, row[i] + 1, row[i - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string join(const std::vector<std::string>& words, std::string_view separator) {
  std::string out;
  for (const std::string& word : words) {
    if (&word != &words.front()) out += separator;
    out += word;
  }
  return out;
}

std::string suggestion(std::string_view word, const std::vector<std::string>& known) {
  word = word.substr(0, 64);
  const auto distance = [&](const std::string& other) {
    return word.starts_with(other) ? 1 : edit_distance(word, other);
  };
  const std::string& nearest = *std::ranges::min_element(known, {}, distance);
  // Two edits turn most short words into a name of three letters.
  const bool is_short = nearest.size() - nearest.find_first_not_of('-') <= 3 && nearest.size() != word.size();
  if (distance(nearest) > (is_short ? 1 : std::max<size_t>(2, word.size() / 3))) return "use one of " + join(known);
  return fmt::format("did you mean \"{}\"? Known: {}", nearest, join(known));
}

}  // namespace ng
