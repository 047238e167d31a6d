#include "cli/policy/table.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "common/text.h"
#include "formats/spelling.h"

namespace ng {
namespace {

constexpr size_t kRowsShown = 500;
constexpr size_t kItemsShown = 12;
constexpr size_t kWidestPadding = 56;
constexpr size_t kRowsUnfolded = 12;

// The length of the character at the start, or 0 if it is not one to show.
size_t harmless_length(std::string_view bytes) {
  const auto lead = static_cast<uint8_t>(bytes[0]);
  if (lead < 0x80) return lead >= ' ' && lead != 0x7f ? 1 : 0;
  const size_t length = lead < 0xe0 ? 2 : 3;
  if (lead < 0xc2 || lead > 0xef || bytes.size() < length) return 0;
  uint32_t code = lead & (0x7f >> length);
  for (const char c : bytes.substr(1, length - 1)) {
    if ((c & 0xc0) != 0x80) return 0;
    code = (code << 6) | (c & 0x3f);
  }
  const bool invisible = (code >= 0x200b && code <= 0x200f) || (code >= 0x2028 && code <= 0x202e) ||
                         (code >= 0x2060 && code <= 0x206f) || code == 0x61c || code == 0xfeff;
  return invisible || code < (length == 2 ? 0xa0U : 0x800U) || (code & 0xf800) == 0xd800 ? 0 : length;
}

std::vector<size_t> filled_columns(const Table& table) {
  std::vector<size_t> filled;
  for (size_t i = 0; i < table.columns.size(); ++i) {
    if (std::ranges::any_of(table.rows, [&](const auto& row) { return !row[i].plain().empty(); })) filled.push_back(i);
  }
  return filled;
}

std::span<const std::vector<Cell>> shown_rows(const Table& table) {
  return std::span(table.rows).first(std::min(table.rows.size(), kRowsShown));
}

std::string rows_left_out(const Table& table, size_t shown = kRowsShown) {
  return table.rows.size() > shown ? fmt::format("And {} more; --json has all.\n", table.rows.size() - shown) : "";
}

std::string under_totals(const Table& table, const std::string& body) {
  if (table.totals.empty()) return body;
  return fmt::format("<details{}><summary>{}</summary>\n\n{}</details>\n\n",
                     table.rows.size() > kRowsUnfolded ? "" : " open", table.totals, body);
}

std::string heading(std::string key) {
  std::ranges::replace(key, '_', ' ');
  key[0] = static_cast<char>(std::toupper(key[0]));
  return key;
}

// In a code span nothing is a link, a mention or a tag. Only a backtick or a bar could end one.
std::string code_span(std::string_view text) {
  std::string out;
  for (const char c : text) out += c == '`' ? "'" : c == '|' ? "\\x7c" : std::string(1, c);
  return out.empty() ? "" : "`" + out + "`";
}

std::string markdown_of(const Cell& cell) {
  if (cell.numeric) return cell.text;
  const std::string text = std::string(cell.words) + code_span(cell.text);
  return cell.alarming ? "**" + text + "**" : text;
}

std::string html_of(const Cell& cell) {
  if (cell.numeric) return cell.text;
  const std::string text =
      html_escaped(cell.words) + (cell.text.empty() ? "" : "<code>" + html_escaped(cell.text) + "</code>");
  return cell.alarming ? "<strong>" + text + "</strong>" : text;
}

}  // namespace

std::string readable(std::string_view bytes) {
  std::string out;
  while (!bytes.empty()) {
    const size_t length = harmless_length(bytes);
    out += length ? std::string(bytes.substr(0, length)) : printable(bytes.substr(0, 1));
    bytes.remove_prefix(std::max<size_t>(length, 1));
  }
  return out;
}

Cell::Cell(std::string_view bytes) : text(readable(bytes)), json(json_string(text)) {}

Cell::Cell(const std::vector<std::string>& list) {
  std::vector<std::string> quoted;
  for (const std::string& item : list) {
    if (quoted.size() < kItemsShown) text += (quoted.empty() ? "" : ", ") + readable(item);
    quoted.push_back(Cell(item).json);
  }
  if (list.size() > kItemsShown) text += fmt::format(" and {} more", list.size() - kItemsShown);
  json = "[" + join(quoted) + "]";
}

Cell Cell::number(uint64_t value) {
  Cell cell(std::to_string(value));
  cell.json = cell.text;
  cell.numeric = true;
  return cell;
}

Cell Cell::size(uint64_t bytes) {
  Cell cell = number(bytes);
  cell.text = size_text(bytes);
  return cell;
}

Cell Cell::prose(std::string_view words, std::string_view bytes) {
  Cell cell(bytes);
  cell.words = words;
  cell.json = json_string(cell.plain());
  return cell;
}

std::string Table::text() const {
  if (rows.empty()) return "";
  std::vector<std::string> lines(shown_rows(*this).size() + 1);
  for (const size_t i : filled_columns(*this)) {
    size_t width = columns[i].size();
    for (const auto& row : shown_rows(*this))
      width = std::clamp(row[i].plain().size(), width, std::max(width, kWidestPadding));
    for (size_t line = 0; line < lines.size(); ++line) {
      const std::string cell = line == 0 ? heading(columns[i]) : rows[line - 1][i].plain();
      lines[line] += rows[0][i].numeric ? fmt::format("  {:>{}}", cell, width) : fmt::format("  {:<{}}", cell, width);
    }
  }
  for (std::string& line : lines) line.erase(line.find_last_not_of(' ') + 1);
  return fmt::format("{}{}\n{}\n{}\n", title, totals.empty() ? "" : ": " + totals, join(lines, "\n"),
                     rows_left_out(*this));
}

std::string Table::markdown(size_t most_bytes) const {
  if (rows.empty()) return "";
  const std::vector<size_t> filled = filled_columns(*this);
  std::string out = "|";
  for (const size_t i : filled) out += fmt::format(" {} |", heading(columns[i]));
  out += "\n|";
  for (const size_t i : filled) out += rows[0][i].numeric ? "--:|" : "---|";
  size_t shown = 0;
  for (const auto& row : shown_rows(*this)) {
    std::string line = "\n|";
    for (const size_t i : filled) line += fmt::format(" {} |", markdown_of(row[i]));
    if (out.size() + line.size() > most_bytes) break;
    out += line;
    ++shown;
  }
  const std::string rest = rows_left_out(*this, shown);
  return fmt::format("### {}\n\n{}", title, under_totals(*this, out + "\n\n" + rest + (rest.empty() ? "" : "\n")));
}

std::string Table::html() const {
  if (rows.empty()) return "";
  const std::vector<size_t> filled = filled_columns(*this);
  const auto style = [&](size_t i) { return rows[0][i].numeric ? " class=\"n\"" : ""; };
  std::string out = "<table><thead><tr>";
  for (const size_t i : filled) out += fmt::format("<th{}>{}</th>", style(i), heading(columns[i]));
  out += "</tr></thead>\n";
  for (const auto& row : shown_rows(*this)) {
    out += "<tr>";
    for (const size_t i : filled)
      out += fmt::format(R"(<td{} data-label="{}">{}</td>)", style(i), heading(columns[i]), html_of(row[i]));
    out += "</tr>\n";
  }
  return fmt::format("<h2>{}</h2>\n{}", html_escaped(title),
                     under_totals(*this, out + "</table>\n" + rows_left_out(*this)));
}

std::string Table::json() const {
  std::vector<std::string> objects;
  for (const auto& row : rows) {
    std::vector<std::string> members;
    members.reserve(columns.size());
    for (size_t i = 0; i < columns.size(); ++i) members.push_back(fmt::format("\"{}\": {}", columns[i], row[i].json));
    objects.push_back("\n  {" + join(members) + "}");
  }
  return "[" + join(objects, ",") + "]";
}

std::string html_escaped(std::string_view text) {
  std::string out;
  for (const char c : text) {
    out +=
        std::string_view("<>&\"'").find(c) == std::string_view::npos ? std::string(1, c) : fmt::format("&#{};", int{c});
  }
  return out;
}

std::string counted(uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace ng
