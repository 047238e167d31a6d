#include "resolver/reply_tap.h"

#include "common/text.h"
#include "resolver/dns_wire.h"

namespace ng {
namespace {

// What c-ares sees for a byte of a message: no records, and YXDOMAIN, which it neither retries, caches nor times.
char blanked_byte(size_t offset, char byte) {
  if (offset == 2) return '\x80';
  if (offset == 3) return 6;
  return offset >= 6 && offset < kHeaderSize ? '\0' : byte;
}

// Empty unless it has just one, of a kind that we ask.
std::string_view question_in(std::string_view message) {
  Cursor in(message);
  in.take(4);
  const uint16_t questions = in.u16();
  in.take(6);
  const bool plain = skip_name(in);
  const uint16_t type = in.u16();
  const bool ours =
      in.u16() == kClassIn && (type == type_of(Family::kV4) || type == type_of(Family::kV6) || record_type(type));
  if (questions != 1 || !plain || !ours || !in.ok()) return {};
  return message.substr(kHeaderSize, message.size() - kHeaderSize - in.rest().size());
}

}  // namespace

bool ReplyTap::pass_datagram(std::span<char> datagram) {
  if (question_in({datagram.data(), datagram.size()}).empty()) return false;
  replies_.emplace_back(datagram.data(), datagram.size());
  for (size_t at = 0; at < kHeaderSize; ++at) datagram[at] = blanked_byte(at, datagram[at]);
  return true;
}

void ReplyTap::pass_stream(std::span<char> bytes) {
  for (char& byte : bytes) {
    frame_ += byte;
    if (frame_.size() > 2) byte = blanked_byte(frame_.size() - 3, byte);
    if (frame_.size() < 2 || frame_.size() < 2U + Cursor(frame_).u16()) continue;
    replies_.push_back(frame_.substr(2));
    frame_.clear();
  }
}

std::string ReplyTap::original(std::string_view blanked) const {
  const std::string question = lower(question_in(blanked));
  for (const std::string& reply : replies_) {
    if (!question.empty() && reply.starts_with(blanked.substr(0, 2)) && lower(question_in(reply)) == question) {
      return reply;
    }
  }
  return "";
}

}  // namespace ng
