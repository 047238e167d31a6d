#include "common/ports.h"

#include <fmt/format.h>

#include <algorithm>

namespace ng {

Ports Ports::all() { return Ports(Protocol::kTcp, 1, 65535) | Ports(Protocol::kUdp, 1, 65535); }

Ports Ports::web() { return Ports(Port{80}) | Ports(Port{443}); }

bool Ports::contains(Port port) const {
  return std::ranges::any_of(ranges_, [&](const Range& range) {
    return range.protocol == port.protocol && range.first <= port.number && port.number <= range.last;
  });
}

std::string Ports::text() const {
  std::string tcp;
  std::string udp;
  for (const Range& range : ranges_) {
    std::string& out = range.protocol == Protocol::kTcp ? tcp : udp;
    if (!out.empty()) out += ',';
    out += range.first == range.last ? std::to_string(range.first) : fmt::format("{}-{}", range.first, range.last);
  }
  if (udp.empty()) return tcp;
  return fmt::format("{}{}{}/udp", tcp, tcp.empty() ? "" : " and ", udp);
}

SmallVector<Ports::Range> Ports::runs(std::span<const Ports* const> others) const {
  SmallVector<int, 16> cuts{65536};
  for (const Ports* other : others) {
    for (const Range& range : other->ranges_) cuts.insert(cuts.end(), {range.first, range.last + 1});
  }
  std::ranges::sort(cuts);
  SmallVector<Range> found;
  for (const Range& range : ranges_) {
    for (int first = range.first; first <= range.last; first = found.back().last + 1) {
      const int last = std::min<int>(range.last, *std::ranges::upper_bound(cuts, first) - 1);
      found.push_back({range.protocol, static_cast<uint16_t>(first), static_cast<uint16_t>(last)});
    }
  }
  return found;
}

Ports Ports::operator|(const Ports& other) const {
  if (empty()) return other;
  if (other.empty()) return *this;
  Ports out;
  out.ranges_.resize(ranges_.size() + other.ranges_.size());
  std::ranges::merge(ranges_, other.ranges_, out.ranges_.begin());
  auto last = out.ranges_.begin();
  for (const Range& range : out.ranges_) {
    if (last->protocol == range.protocol && range.first <= last->last + 1) {
      last->last = std::max(last->last, range.last);
    } else {
      *++last = range;
    }
  }
  out.ranges_.erase(last + 1, out.ranges_.end());
  return out;
}

Ports Ports::operator-(const Ports& other) const {
  if (other.empty()) return *this;
  Ports out;
  for (const Range& range : ranges_) {
    int from = range.first;
    for (const Range& hole : other.ranges_) {
      if (hole.protocol != range.protocol || hole.last < from || hole.first > range.last) continue;
      if (hole.first > from) {
        out.ranges_.push_back({range.protocol, static_cast<uint16_t>(from), static_cast<uint16_t>(hole.first - 1)});
      }
      from = hole.last + 1;
    }
    if (from <= range.last) out.ranges_.push_back({range.protocol, static_cast<uint16_t>(from), range.last});
  }
  return out;
}

}  // namespace ng
