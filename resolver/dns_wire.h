#pragma once

// The parts of RFC 1035 section 4 that the sandbox's messages and upstream's have in common.

#include <string>

#include "common/address.h"
#include "common/cursor.h"
#include "policies/policy.h"

namespace ng {

inline constexpr size_t kHeaderSize = 12;
inline constexpr uint16_t kTruncatedFlag = 0x0200;
inline constexpr uint16_t kRecursionDesired = 0x0100;
inline constexpr uint16_t kClassIn = 1;

inline constexpr uint16_t kTypeCname = 5;
inline constexpr uint16_t kTypePtr = 12;
inline constexpr size_t kRecordOverhead = 12;  // a pointer to its owner, and its type, class, TTL and length

inline uint16_t type_of(Family family) { return family == Family::kV4 ? 1 : 28; }

inline std::optional<RecordType> record_type(uint16_t type) {
  for (const RecordType known : {RecordType::kMx, RecordType::kTxt, RecordType::kSrv}) {
    if (type == static_cast<uint16_t>(known)) return known;
  }
  return std::nullopt;
}

// Passes over a name, and says whether it is all plain labels. A compression pointer ends it, and is not followed.
inline bool skip_name(Cursor& in) {
  while (const uint8_t length = in.u8()) {
    if (length > 63) {
      in.take(length >= 0xc0 ? 1 : SIZE_MAX);
      return false;
    }
    in.take(length);
  }
  return true;
}

inline void skip_questions(Cursor& in, int count) {
  for (int i = 0; i < count && in.ok(); ++i) {
    skip_name(in);
    in.take(4);
  }
}

inline void put_header(std::string& out, uint16_t id, unsigned flags, size_t questions, size_t answers,
                       size_t additional) {
  for (const size_t field : {size_t{id}, size_t{flags}, questions, answers, size_t{0}, additional}) {
    put_number(out, field, 2);
  }
}

}  // namespace ng
