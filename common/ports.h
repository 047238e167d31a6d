#pragma once

#include <compare>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <tuple>

#include "common/small_vector.h"

namespace ng {

enum class Protocol : uint8_t { kTcp, kUdp };
inline std::string_view text_of(Protocol protocol) { return protocol == Protocol::kTcp ? "tcp" : "udp"; }

struct Port {
  uint16_t number = 0;
  Protocol protocol = Protocol::kTcp;

  auto operator<=>(const Port&) const = default;
};

// A set of TCP and UDP ports. Equal sets compare equal, however they were built.
class Ports {
 public:
  struct Range {
    Protocol protocol;
    uint16_t first;
    uint16_t last;

    auto operator<=>(const Range&) const = default;
  };

  Ports() = default;
  explicit Ports(Port port) : Ports(port.protocol, port.number, port.number) {}
  Ports(Protocol protocol, uint16_t first, uint16_t last) : ranges_{{protocol, first, last}} {}
  static Ports all();
  static Ports web();  // TCP 80 and 443

  bool empty() const { return ranges_.empty(); }
  bool contains(Port port) const;
  const SmallVector<Range>& ranges() const { return ranges_; }  // sorted, and never touching
  // "80,443,8000-8010"; "123/udp"; with both protocols, "443 and 443/udp".
  std::string text() const;
  // These ports, in runs that none of `others` tells apart.
  SmallVector<Range> runs(std::span<const Ports* const> others) const;

  Ports operator|(const Ports& other) const;
  Ports operator-(const Ports& other) const;
  Ports operator&(const Ports& other) const { return *this - (*this - other); }
  auto fields() { return std::tie(ranges_); }  // for packing
  std::strong_ordering operator<=>(const Ports&) const = default;

 private:
  SmallVector<Range> ranges_;
};

}  // namespace ng
