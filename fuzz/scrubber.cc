// The first line is a secret. The others are the pieces of a stream, in which a byte from 0x80 up stands for a part of
// one of the secret's spellings, plain or escaped.

#include "proxy/secrets/scrubber.h"

#include <fmt/format.h>

#include <span>

#include "common/text.h"
#include "fuzz/fuzz.h"

namespace {

std::string spelled(uint8_t byte, size_t way) {
  if (way == 1) return fmt::format("%{:02x}", byte);
  if (way == 2) return fmt::format("&#{};", byte);
  if (way == 3) return fmt::format("\\u{:04x}", byte);
  return {static_cast<char>(byte)};
}

}  // namespace

void ng::fuzz(std::string_view input) {
  const std::vector<std::string_view> lines = split(input, '\n');
  if (lines[0].size() < bound::kShortestSecret || lines[0].size() > 64) return;
  const HeldSecret secret({"TOKEN", std::string(64, '#'), std::string(lines[0])});
  const std::vector<Needle>& needles = secret.search().needles();

  Scrubber scrubber({&secret});
  std::string whole;
  Buffer out;
  std::vector<std::pair<size_t, size_t>> planted;  // what follows the anchor of each whole spelling
  std::pair<const Needle*, size_t> begun;          // the needle whose start came last, and how much of it
  size_t past_anchor = 0;
  std::vector<bool> in_spelling;
  for (const std::string_view line : std::span(lines).subspan(1)) {
    const size_t before = whole.size();
    for (const char c : line) {
      const auto code = static_cast<uint8_t>(c);
      if (code < 0x80) {
        whole += c;
        begun = {};
        continue;
      }
      const Needle& needle = needles[((code >> 4U) + lines.size()) % needles.size()];
      const size_t cut = code & 7U;
      const bool rest = (code & 8U) != 0;
      const bool finishes = rest && (cut == 0 || begun == std::pair(&needle, cut));
      for (size_t i = rest ? cut : 0; i < (rest ? needle.text.size() : cut); ++i) {
        whole += spelled(needle.text[i], (whole.size() % 4) * (code >> 6U & 1U));
        if (i + 1 == Search::kAnchor) past_anchor = whole.size();
      }
      if (finishes) planted.emplace_back(past_anchor, whole.size());
      begun = {rest ? nullptr : &needle, cut};
    }
    Buffer piece(whole.substr(before));
    scrubber.pass(piece, out);
    in_spelling.resize(whole.size());
    secret.search().run(whole, [&](const Needle&, size_t at, size_t size) {
      for (size_t i = at; i < at + size; ++i) in_spelling[i] = true;
    });
  }
  scrubber.finish(out);
  expect(out.size() == whole.size());

  // Bytes outside every spelling stay as they are. Past its anchor, a spelling holds only bytes of a mask.
  expect(secret.appears_in(whole) || out.view() == whole);
  for (size_t i = 0; i < whole.size(); ++i) expect(in_spelling[i] || out.view()[i] == whole[i]);
  std::string of_masks = "0";
  for (const Needle& needle : needles) of_masks += needle.mask;
  for (const auto& [from, to] : planted) {
    expect(out.view().substr(from, to - from).find_first_not_of(of_masks) == std::string_view::npos);
  }
}
