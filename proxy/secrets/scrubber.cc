#include "proxy/secrets/scrubber.h"

#include <algorithm>
#include <bitset>
#include <cctype>
#include <map>

#include "proxy/secrets/encoding.h"
#include "proxy/secrets/escapes.h"

namespace ng {
namespace {

constexpr size_t kLongestAnchor = Search::kAnchor * kLongestEscape;

// How many bytes at the end of the text could belong to an unfinished needle, for all that their kinds tell.
size_t open_tail(std::string_view text, const Needle& needle) {
  std::bitset<256> possible;
  for (const std::string_view part : {std::string_view("+-./=_~%&#;\\"), std::string_view(needle.text)}) {
    for (const uint8_t c : part) possible.set(c);
  }
  if (needle.gaps || !is_printable(needle.text)) possible.set();  // or what is held would tell which bytes it has
  text.remove_prefix(text.size() - std::min(text.size(), Search::kGrowth * needle.text.size()));
  const auto last_other =
      std::ranges::find_if(text.rbegin(), text.rend(), [&](uint8_t c) { return !std::isalnum(c) && !possible[c]; });
  text = {last_other.base(), text.end()};
  const bool may_have_grown = needle.gaps || text.find_first_of(kEscapeStarts) != text.npos;
  return may_have_grown ? text.size() : std::min(text.size(), needle.text.size() - 1);
}

// Writes a mask over [at, at + size) of a text whose first `gone` bytes are no longer in `tail`.
void cover(std::string& tail, size_t gone, const Needle& needle, size_t at, size_t size) {
  for (size_t i = std::max(at, gone); i < at + size; ++i) {
    tail[i - gone] = i - at < needle.mask.size() ? needle.mask[i - at] : '0';
  }
}

}  // namespace

void Scrubber::pass(Buffer& from, Buffer& to) {
  if (!active()) return to.take(from);
  seen_ += from.view();
  held_ += from.view();
  from.clear();

  // Searching what came, and not what is masked, finds secrets that overlap too.
  size_t hold = 0;
  std::map<const Needle*, size_t> open_tails;
  for (const HeldSecret* secret : secrets_) {
    secret->search().run(seen_, [&](const Needle& needle, size_t at, size_t size) {
      has_masked_ |= size > 0;
      if (size > 0) return cover(held_, seen_.size() - held_.size(), needle, at, size);
      const auto [tail, is_new] = open_tails.try_emplace(&needle);
      if (is_new) tail->second = open_tail(seen_, needle);
      if (seen_.size() - at <= tail->second) hold = std::max(hold, seen_.size() - at);
    });
  }
  const size_t passed = held_.size() - std::min(hold, held_.size());
  to << std::string_view(held_).substr(0, passed);
  held_.substr(passed).swap(held_);  // assigning would keep the memory
  seen_.substr(seen_.size() - std::min(std::max(hold, kLongestAnchor), seen_.size())).swap(seen_);
}

void Scrubber::skip(std::string_view bytes) {
  seen_ += bytes.substr(bytes.size() - std::min(bytes.size(), kLongestAnchor));
  seen_.erase(0, seen_.size() - std::min(seen_.size(), kLongestAnchor));
}

void Scrubber::finish(Buffer& to) {
  to << held_;
  held_.clear();
}

void Scrubber::scrub(std::string& whole) const {
  std::string masked;
  for (const HeldSecret* secret : secrets_) {
    secret->search().run(whole, [&](const Needle& needle, size_t at, size_t size) {
      if (masked.empty()) masked = whole;
      cover(masked, 0, needle, at, size);
    });
  }
  if (!masked.empty()) whole = std::move(masked);
}

}  // namespace ng
