#include "proxy/secrets/response.h"

#include <absl/strings/str_join.h>

#include <algorithm>

#include "common/text.h"

namespace ng {
namespace {

bool is_searchable(std::string_view coding) { return coding == "gzip" || coding == "x-gzip" || coding == "deflate"; }

// Those that change the bytes. Object stores keep whatever an uploader put in the field.
std::vector<std::string> codings_of(const Head& response) {
  std::vector<std::string> codings;
  for (const auto& [name, value] : response.fields) {
    if (!equals_ignoring_case(name, "content-encoding")) continue;
    for (const std::string_view item : split(value, ',')) {
      std::string coding = lower(trim(item));
      if (!list_contains(",identity,none,binary,utf-8,aws-chunked", coding)) codings.push_back(std::move(coding));
    }
  }
  return codings;
}

struct ByteRange {
  uint64_t first;
  uint64_t last;
  uint64_t total;
};

// Of a response with one range: "bytes 5-9/10".
std::optional<ByteRange> range_of(const Head& response) {
  const std::string* field = find_field(response.fields, "content-range");
  if (!field || !field->starts_with("bytes ")) return std::nullopt;
  const auto halves = split(std::string_view(*field).substr(6), '/');
  const auto ends = split(halves[0], '-');
  if (halves.size() != 2 || ends.size() != 2) return std::nullopt;
  const auto first = parse_number(ends[0]);
  const auto last = parse_number(ends[1]);
  const auto total = parse_number(halves[1]);
  if (!first || !last || !total || *first > *last || *last >= *total) return std::nullopt;
  return ByteRange{*first, *last, *total};
}

}  // namespace

ResponseFilter::ResponseFilter(std::vector<HeldSecret*> secrets, Hooks hooks)
    : secrets_(std::move(secrets)), hooks_(std::move(hooks)), scrubber_({secrets_.begin(), secrets_.end()}) {}

void ResponseFilter::prepare(Head& request) {
  if (!scrubber_.active()) return;
  head_request_ = request.method == "HEAD";
  may_ask_again_ = request.method == "GET" && !request.has_body;
  remove_field(request.fields, "grpc-accept-encoding");
  remove_field(request.fields, "sec-websocket-extensions");
  for (auto& [name, value] : request.fields) {
    if (!same_field_name(name, "accept-encoding")) continue;
    std::vector<std::string> kept;
    const std::vector<std::string_view> offers = split(value, ',');
    for (const std::string_view offer : offers) {
      const std::string coding = lower(trim(offer.substr(0, offer.find(';'))));
      if (is_searchable(coding) || coding == "identity" || coding.empty()) kept.emplace_back(trim(offer));
    }
    if (kept.size() == offers.size()) continue;
    narrowed_ = true;
    value = kept.empty() ? "identity" : absl::StrJoin(kept, ", ");
  }
}

void ResponseFilter::ask_for_whole(Head& request) {
  remove_field(request.fields, "range");
  remove_field(request.fields, "if-range");
}

void ResponseFilter::scrub(Fields& fields) const {
  for (Field& field : fields) {
    scrubber_.scrub(field.name);
    scrubber_.scrub(field.value);
  }
}

std::string_view ResponseFilter::head(Head& response) {
  next_ = Next::kPass;
  if (!scrubber_.active()) return "";
  if (hooks_.issuance && !response.interim()) hooks_.issuance->head(response);
  scrubber_.scrub(response.phrase);
  scrub(response.fields);
  if (response.interim()) return "";

  for (const auto& [name, value] : response.fields) {
    if (equals_ignoring_case(name, "sec-websocket-extensions"))
      return "it uses a WebSocket extension that was not offered";
    if (equals_ignoring_case(name, "grpc-encoding") && !value.empty() && !equals_ignoring_case(value, "identity"))
      return "its gRPC messages are compressed, so secrets cannot be taken out";
  }
  if (narrowed_ && response.status == 406) {
    hooks_.note("the host was offered only gzip and deflate, in which secrets can be searched for");
  }
  return codings_of(response).empty() ? "" : compressed_head(response);
}

// The length of a body that was compressed around an echo tells how well the secret matches a guess beside it (BREACH).
// So a length is shown only once the body has been searched, or if the body is a stored file.
std::string_view ResponseFilter::compressed_head(Head& response) {
  if (response.websocket) return "secrets cannot be taken out of its Content-Encoding";
  stored_ = is_stored_file(response);
  bodiless_ = head_request_ || !response.has_body || response.length == 0 || response.status == 304;
  if (bodiless_) {
    if (stored_ || response.length.value_or(0) == 0) return "";
    response.length.reset();
    if (head_request_) hooks_.note("its compressed length was left out, because that could give the secret away");
    return "";
  }
  const std::vector<std::string> codings = codings_of(response);
  if (codings.size() > 1 || !is_searchable(codings[0])) {
    return flaw_ = "secrets cannot be searched for in its Content-Encoding, " +
                   printable(absl::StrJoin(codings, ", "), 64) +
                   "; have it served as gzip, or with no Content-Encoding, or from a host that has no secret";
  }
  const auto range = range_of(response);
  if (response.status == 206 && !(range && range->first == 0 && range->last + 1 == range->total)) {
    if (!std::exchange(may_ask_again_, false)) return "secrets cannot be searched for in a part of a compressed body";
    first_answer_ = std::move(response);
    next_ = Next::kAskAgain;
    return "";
  }

  if (first_answer_) take_part(response);
  compressed_ = std::make_unique<CompressedBody>(secrets_, stored_, [this](std::string_view plain) {
    if (hooks_.issuance) hooks_.issuance->body(plain);
  });
  if (!response.length) return "";
  if (response.status == 206 || (stored_ && *response.length > bound::kHeldFileBytes)) {
    compressed_->keep_length();
    return "";
  }
  compressed_->hold(*response.length);
  held_head_ = std::move(response);
  next_ = Next::kWait;
  hold_timer_ = std::make_unique<Timer>(*hooks_.loop, [this] {
    stop_waiting();
    hooks_.wake();
  });
  hold_timer_->after(bound::kHeldHeadWait);
  return "";
}

// If the two answers are not of the same file, the client gets the whole one, as any server may answer a Range.
void ResponseFilter::take_part(Head& whole) {
  Head first = *std::exchange(first_answer_, std::nullopt);
  const auto range = range_of(first);
  const auto same = [&](std::string_view name) {
    const std::string* before = find_field(first.fields, name);
    const std::string* now = find_field(whole.fields, name);
    return before && now ? *before == *now : before == now;
  };
  if (whole.status != 200 || !range || whole.length != range->total || !same("etag") || !same("last-modified")) {
    return hooks_.note("the range of a compressed body could not be searched for secrets, so the whole body is sent");
  }
  if (range->first > 0) hooks_.note("a range of a compressed body is fetched from its start, to search it for secrets");
  stored_ = true;
  part_ = {.skip = range->first, .left = range->last - range->first + 1};
  whole = std::move(first);
  whole.length = part_->left;
}

void ResponseFilter::stop_waiting() {
  if (!compressed_ || !compressed_->holding()) return;
  compressed_->release();
  settle_length();
}

// The head that was kept is about to go.
void ResponseFilter::settle_length() {
  hold_timer_->cancel();
  const bool changed = !compressed_->why_changed().empty();
  if ((stored_ || compressed_->searched_whole()) && !changed) return compressed_->keep_length();
  held_head_->length.reset();
  if (!changed)
    hooks_.note("its compressed length was left out: until the body is searched, it could give the secret away");
}

std::optional<Head> ResponseFilter::take_head() {
  if (!held_head_ || compressed_->holding()) return std::nullopt;
  hold_timer_.reset();
  return std::exchange(held_head_, std::nullopt);
}

std::string_view ResponseFilter::body(Buffer& from, Buffer& to) {
  if (bodiless_ && !from.empty()) return "it has a body where none may be";
  if (!compressed_) {
    if (hooks_.issuance) hooks_.issuance->body(from.view());
    scrubber_.pass(from, to);
    return "";
  }
  const bool was_holding = compressed_->holding();
  Buffer passed;
  const std::string_view flaw = compressed_->pass(from, part_ ? passed : to);
  if (part_) pass_part(passed, to);
  if (complete()) from.clear();
  if (!flaw.empty()) return complete() ? "" : flaw;
  if (was_holding && !compressed_->holding()) settle_length();
  if (compressed_->is_rewritten() && !std::exchange(told_of_change_, true)) {
    hooks_.note(std::string(compressed_->why_changed()) + ", so it was written afresh, and its checksum will differ");
  }
  return "";
}

void ResponseFilter::pass_part(Buffer& passed, Buffer& to) {
  const size_t skipped = std::min<uint64_t>(part_->skip, passed.size());
  const std::string_view wanted = passed.view().substr(skipped, part_->left);
  to << wanted;
  part_->skip -= skipped;
  part_->left -= wanted.size();
}

std::string_view ResponseFilter::end(Message& from, Message& to) {
  if (compressed_ && !complete()) {
    Buffer passed;
    const std::string_view flaw = compressed_->end(part_ ? passed : to.body);
    if (!flaw.empty()) return flaw;
    if (part_) pass_part(passed, to.body);
  }
  if (hooks_.issuance) hooks_.issuance->end();
  scrubber_.finish(to.body);
  to.trailers = std::move(from.trailers);
  scrub(to.trailers);
  to.ended = true;
  return "";
}

}  // namespace ng
