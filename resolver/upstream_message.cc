#include "resolver/upstream_message.h"

#include "common/limits.h"

namespace ng {
namespace {

// Like skip_name, but fails the cursor if the name, with its pointers followed, has more parts than any name needs.
void skip_short_name(Cursor& in, std::string_view message) {
  Cursor at = in;
  for (int parts = 0; parts < bound::kNameParts; ++parts) {
    const uint8_t length = at.u8();
    if (length == 0) return void(skip_name(in));
    size_t distance = length;
    if (length >= 0xc0) {
      distance = ((length & 63U) << 8U) | at.u8();
      at = Cursor(message);
    }
    at.take(distance);
  }
  in.take(SIZE_MAX);
}

}  // namespace

// We offer no EDNS, so a longer datagram is wrong, and may have been cut on the way with its header left as it was.
bool may_be_truncated(std::string_view datagram) {
  return datagram.size() >= 512 || (Cursor(datagram).number(4) & kTruncatedFlag) != 0;
}

bool is_server_failure(std::string_view reply) {
  const auto code = Cursor(reply).number(4) & 15U;
  return code == 2 || code == 4 || code == 5;
}

// ldns reads on from a record's last field, whatever its length says; allocates the whole length again for each string
// of a TXT record; follows 65,535 pointers for one name; and leaks all but the last TSIG record of the additional
// section.
std::string sanitized_reply(std::string_view reply, std::optional<RecordType> wanted) {
  constexpr uint16_t kTypeNs = 2;
  constexpr uint16_t kTypeSoa = 6;
  std::string sanitized(reply);
  Cursor in(reply);
  in.take(4);
  const uint16_t questions = in.u16();
  const uint16_t answers = in.u16();
  const int records = answers + in.u16();
  in.u16();
  skip_questions(in, questions);
  for (int i = 0; i < records; ++i) {
    skip_short_name(in, reply);
    const size_t type_at = reply.size() - in.rest().size();
    const uint16_t type = in.u16();
    in.take(6);
    Cursor data(in.counted(2));
    if (!in.ok()) return "";
    if (type == type_of(Family::kV4) || type == type_of(Family::kV6)) {
      data.take(type == type_of(Family::kV4) ? 4 : 16);
    } else if (type == kTypeNs || type == kTypeCname) {
      skip_short_name(data, reply);
    } else if (type == kTypeSoa) {
      skip_short_name(data, reply);
      skip_short_name(data, reply);
      data.take(20);
    } else if (wanted == RecordType::kTxt && record_type(type) == wanted) {
      data.counted(1);  // one string at least
      while (!data.empty()) data.counted(1);
      sanitized[type_at] = static_cast<char>(kTypeOpaqueTxt >> 8U);
    } else if (wanted && record_type(type) == wanted) {
      data.take(wanted == RecordType::kSrv ? 6 : 2);
      skip_short_name(data, reply);
    } else {
      sanitized.replace(type_at, 2, {0, 10});  // NULL, whose data is opaque
      continue;
    }
    if (!data.ok() || !data.empty()) return "";
  }
  return in.ok() ? sanitized.replace(kHeaderSize - 2, 2, 2, 0) : "";
}

// Without EDNS: an answer over 512 bytes comes by TCP, and so never in fragments that could be forged.
std::string write_query(uint16_t id, const Name& name, uint16_t type) {
  std::string out;
  out.reserve(kHeaderSize + name.text().size() + 6);
  put_header(out, id, kRecursionDesired, 1, 0, 0);
  out += name.labels();
  put_number(out, type, 2);
  put_number(out, kClassIn, 2);
  return out;
}

}  // namespace ng
