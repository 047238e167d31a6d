#include "common/error.h"
#include "common/text.h"
#include "formats/syntax.h"
#include "fuzz/fuzz.h"
#include "policies/request.h"

namespace {

// What a careless server makes of a path: one more round of decoding, with stray percent signs kept.
std::string decoded_again(std::string_view text) {
  std::string out;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto is_hex = [&](size_t at) { return at < text.size() && std::isxdigit(static_cast<uint8_t>(text[at])); };
    const bool escape = text[i] == '%' && is_hex(i + 1) && is_hex(i + 2);
    out += escape ? static_cast<char>(std::stoi(std::string(text.substr(i + 1, 2)), nullptr, 16)) : text[i];
    if (escape) i += 2;
  }
  return out;
}

}  // namespace

// Three lines: a request target and two patterns.
void ng::fuzz(std::string_view input) {
  const auto lines = split(input, '\n');
  const auto path = RequestPath::parse(lines[0]);
  if (!path) return;
  const std::string sent = without_lone_dots(lines[0]);
  expect(RequestPath::parse(sent).value().segments() == path->segments());
  const std::string twice = decoded_again(decoded_again(sent.substr(0, sent.find('?'))));
  expect(twice.find_first_of(std::string_view("\\\0\r\n", 4)) == std::string::npos);
  for (std::string_view segment : split(twice, '/')) {
    segment = segment.substr(0, segment.find(';'));
    expect(segment != "." && segment != "..");
  }
  expect(parse_pattern("* /**").matches("GET", *path));
  if (lines.size() < 3) return;
  std::optional<RequestPattern> wide;
  std::optional<RequestPattern> narrow;
  try {
    wide = parse_pattern(lines[1]);
    narrow = parse_pattern(lines[2]);
  } catch (const Error&) {
    return;
  }
  expect(parse_pattern(text_of(*wide)) == *wide && wide->covers(*wide));
  if (wide->covers(*narrow) && narrow->matches("GET", *path)) expect(wide->matches("GET", *path));
}
