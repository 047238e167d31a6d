// A compressed body from a secret's host. The first byte picks the size of the pieces in which it comes.

#include "proxy/secrets/compressed.h"

#include "fuzz/fuzz.h"

namespace {

// None unless the bytes are whole, and decode to little.
std::optional<std::string> decoded(std::string_view bytes) {
  using Place = ng::Inflater::Place;
  ng::Inflater inflater;
  std::string text;
  for (int idle = 0; idle < 2 && text.size() < 1 << 18;) {
    const ng::Inflater::Position before = inflater.position();
    text += inflater.step(bytes.substr(before.in));
    idle = inflater.position() == before ? idle + 1 : 0;
  }
  const bool whole = inflater.place() == Place::kBetweenMembers || inflater.place() == Place::kAfterMembers;
  return whole && text.size() < 1 << 18 ? std::optional(text) : std::nullopt;
}

}  // namespace

void ng::fuzz(std::string_view input) {
  if (input.size() < 2) return;
  const size_t piece = 1 + static_cast<uint8_t>(input[0]);
  input.remove_prefix(1);
  static HeldSecret secret({"TOKEN", "############", "TheRealValue"});
  std::string told;
  CompressedBody body({&secret}, false, [&](std::string_view plain) { told += plain; });
  Buffer from;
  Buffer out;
  for (std::string_view rest = input; !rest.empty() || !from.empty() || body.has_more();) {
    if (from.empty()) rest.remove_prefix((from << rest.substr(0, piece)).size());
    if (!body.pass(from, out).empty() || told.size() >= 1 << 18) return;
  }
  if (!body.end(out).empty()) return;

  const std::string text = decoded(input).value();
  const std::string shown = decoded(out.view()).value();
  expect(told == text && shown.size() == text.size() && shown.find(secret.value()) == std::string::npos);
  expect(body.is_rewritten() ? secret.appears_in(text) || secret.appears_in(input) : out.view() == input);
}
