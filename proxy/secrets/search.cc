#include "proxy/secrets/search.h"

#include <algorithm>
#include <bit>

#include "proxy/secrets/escapes.h"

namespace ng {
namespace {

constexpr auto kStartsEscape = [] {
  std::array<bool, 256> table{};
  for (const uint8_t c : kEscapeStarts) table[c] = true;
  return table;
}();

bool fills_gap(uint8_t c) { return c >= 0x80 || c == '?'; }

// A quick way to rule most places out: the text fails the needle's anchor before any escape.
bool plainly_differs(std::string_view text, const Needle& needle) {
  size_t matched = 0;
  for (const char c : text) {
    if (kStartsEscape[static_cast<uint8_t>(c)] || matched == Search::kAnchor) break;
    if (c == needle.text[matched]) {
      ++matched;
    } else if (!needle.gaps || !fills_gap(c)) {
      return true;
    }
  }
  return false;
}

struct Progress {
  size_t text = 0;
  size_t needle = 0;

  auto operator<=>(const Progress&) const = default;
};

// How far the start of the text spells the needle. A `&` may be itself or open an escape, so all readings are followed.
Progress furthest_match(std::string_view text, const Needle& needle) {
  Progress best;
  SmallVector<Progress, 4> open(1);  // the one that has read least comes last
  while (!open.empty()) {
    const Progress here = open.back();
    open.pop_back();
    if (here.needle >= best.needle) best = here;
    const std::string_view rest = text.substr(here.text);
    const std::string_view wanted = std::string_view(needle.text).substr(here.needle);
    if (rest.empty() || wanted.empty()) continue;
    const auto follow = [&](size_t read, size_t matched) {
      const Progress next{here.text + read, here.needle + matched};
      const auto* place = std::ranges::lower_bound(open, next, std::greater());
      if (place == open.end() || *place != next) open.insert(place, next);
    };
    const auto read_as = [&](std::string_view meaning, size_t size) {
      if (wanted.starts_with(meaning)) follow(size, meaning.size());
      if (needle.gaps && here.needle > 0 && fills_gap(meaning[0])) follow(size, 0);
    };
    read_as(rest.substr(0, 1), 1);
    if (!kStartsEscape[static_cast<uint8_t>(rest[0])]) continue;
    for (const auto& [meaning, size] : escapes_at(rest)) read_as(meaning, size);
  }
  return best;
}

}  // namespace

Search::Search(std::vector<Needle> needles) : needles_(std::move(needles)) {
  for (size_t i = 0; i < needles_.size(); ++i) {
    const Needle& needle = needles_[i];
    const uint64_t bit = uint64_t{1} << (i % kNeedleBits);
    by_first_[static_cast<uint8_t>(needle.text[0])] |= bit;
    for (size_t c = 0; c < by_second_.size(); ++c) {
      if (static_cast<char>(c) == needle.text[1] || kStartsEscape[c] || (needle.gaps && fills_gap(c))) {
        by_second_[c] |= bit;
      }
    }
  }
  for (const uint8_t c : kEscapeStarts) by_first_[c] |= c == '+' ? by_first_[' '] : kEscapeBit;
  for (size_t c = '!'; c < 0xc0; ++c) by_second_[c] |= kEscapeBit;
}

void Search::run(std::string_view text, const OnFound& on_found) const {
  const auto candidates_of = [&](uint8_t first, uint8_t second) { return by_first_[first] & by_second_[second]; };
  for (const char* at = text.begin(); (at = std::adjacent_find(at, text.end(), candidates_of)) != text.end(); ++at) {
    const std::string_view rest(at, text.end());
    uint64_t candidates = candidates_of(at[0], at[1]);
    if ((candidates & kEscapeBit) != 0) {
      for (const Escape& escape : escapes_at(rest)) candidates |= by_first_[static_cast<uint8_t>(escape.meaning[0])];
    }
    for (candidates &= ~kEscapeBit; candidates != 0; candidates &= candidates - 1) {
      for (size_t i = std::countr_zero(candidates); i < needles_.size(); i += kNeedleBits) {
        const Needle& needle = needles_[i];
        const std::string_view window = rest.substr(0, kGrowth * needle.text.size());
        if (plainly_differs(window, needle)) continue;
        const Progress match = furthest_match(window, needle);
        if (match.needle < kAnchor || (match.needle < needle.known && match.text < rest.size())) continue;
        on_found(needle, at - text.begin(), match.needle == needle.text.size() ? match.text : 0);
      }
    }
  }
}

}  // namespace ng
