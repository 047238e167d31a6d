#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "common/fd.h"

struct z_stream_s;

namespace ng {

// Decodes gzip, zlib or bare deflate, whichever the first byte shows, and stops wherever a part of the format ends.
class Inflater {
 public:
  enum class Wrapper : uint8_t { kNone, kZlib, kGzip };
  // Where it stands. kAfterMembers is in bytes after the last member, which decode to nothing.
  enum class Place : uint8_t {
    kBetweenMembers,
    kInHeader,
    kBetweenBlocks,
    kInBlock,
    kInTrailer,
    kAfterMembers,
    kCorrupt
  };

  struct Position {
    uint64_t in = 0;
    uint64_t out = 0;
    uint64_t stops = 0;   // ends of headers, blocks and members
    int unused_bits = 0;  // of the last byte taken, between blocks

    bool operator==(const Position&) const = default;
  };

  // Takes from the start of `bytes`, and returns a bounded amount of what they decode to.
  std::string step(std::string_view bytes);

  const Position& position() const { return position_; }
  Place place() const { return place_; }
  Wrapper wrapper() const { return wrapper_; }
  uint32_t member_check() const;  // of what the current member has decoded to
  uint32_t member_size() const;
  size_t memory_used() const;

 private:
  static void destroy(z_stream_s* stream);
  Place begin_member(uint8_t first);

  Owned<z_stream_s, destroy> stream_;
  Position position_;
  Place place_ = Place::kBetweenMembers;
  Wrapper wrapper_ = Wrapper::kNone;
};

// Goes on with a compressed stream from where an inflater stands, in blocks that are not compressed (RFC 1951, 3.2.4).
class StoredBlocks {
 public:
  // `from` is between members or blocks, and `last_byte` is the last that it took.
  StoredBlocks(const Inflater& from, Inflater::Wrapper wrapper, uint8_t last_byte);
  std::string write(std::string_view plain, bool last);

 private:
  Inflater::Wrapper wrapper_;
  std::string opening_;
  uint32_t check_;
  uint32_t size_ = 0;
};

}  // namespace ng
