#include "common/address.h"

#include <arpa/inet.h>

#include <algorithm>

#include "common/error.h"
#include "common/text.h"

namespace ng {

std::optional<Address> Address::parse(std::string_view text) {
  if (text.find('\0') != std::string_view::npos) return std::nullopt;
  Address address;
  const bool v6 = text.find(':') != std::string_view::npos;
  address.family_ = v6 ? Family::kV6 : Family::kV4;
  if (inet_pton(v6 ? AF_INET6 : AF_INET, std::string(text).c_str(), address.bytes_.data()) != 1) return std::nullopt;
  return address;
}

std::optional<Address> Address::from_bytes(std::string_view bytes) {
  if (bytes.size() != 4 && bytes.size() != 16) return std::nullopt;
  Address address;
  address.family_ = bytes.size() == 4 ? Family::kV4 : Family::kV6;
  std::memcpy(address.bytes_.data(), bytes.data(), bytes.size());
  return address;
}

std::string Address::text() const {
  std::array<char, INET6_ADDRSTRLEN> out{};
  return inet_ntop(family_ == Family::kV4 ? AF_INET : AF_INET6, bytes_.data(), out.data(), out.size());
}

Address Address::with_host_bits(int length, bool value) const {
  Address out = *this;
  for (int i = length / 8; i < bits() / 8; ++i) {
    const unsigned host = 0xffU >> std::max(0, length - (8 * i));
    out.bytes_[i] = value ? out.bytes_[i] | host : out.bytes_[i] & ~host;
  }
  return out;
}

std::optional<Address> Address::next() const {
  Address out = *this;
  for (int i = (bits() / 8) - 1; i >= 0; --i) {
    if (++out.bytes_[i] != 0) return out;
  }
  return std::nullopt;
}

std::optional<Address> Address::embedded() const {
  if (family_ == Family::kV4) return std::nullopt;
  static const std::array kInLastBytes{Prefix::parse("::/96"), Prefix::parse("::ffff:0:0/96"),
                                       Prefix::parse("::ffff:0:0:0/96"), Prefix::parse("64:ff9b::/96"),
                                       Prefix::parse("64:ff9b:1::/48")};
  if (bytes().starts_with("\x20\x02")) return from_bytes(bytes().substr(2, 4));
  if (std::ranges::none_of(kInLastBytes, [&](const Prefix& prefix) { return prefix.contains(*this); })) return {};
  return from_bytes(bytes().substr(12));
}

Prefix Prefix::parse(std::string_view text) {
  text = trim(text);
  const size_t slash = text.find('/');
  const auto address = Address::parse(text.substr(0, slash));
  if (!address) {
    throw Error("\"{}\" is not an address or a range; write one like 10.20.0.0/16 or 2001:db8::/48", printable(text));
  }
  if (slash == std::string_view::npos) return Prefix(*address);
  const auto length = parse_number(text.substr(slash + 1));
  if (!length || *length > static_cast<uint64_t>(address->bits())) {
    throw Error("\"{}\" has a bad prefix length; write a number from 0 to {}", printable(text), address->bits());
  }
  const Prefix prefix(*address, static_cast<int>(*length));
  if (prefix.first() != *address) {
    throw Error("\"{}\" has host bits set; write {} for the range or {} for the one address", text, prefix.text(),
                address->text());
  }
  return prefix;
}

bool Prefix::contains(const Address& address) const {
  if (address.family() != first_.family()) return false;
  if (length_ >= 8 && address.bytes()[0] != first_.bytes()[0]) return false;
  return address.with_host_bits(length_, false) == first_;
}

std::string Prefix::text() const {
  return length_ == first_.bits() ? first_.text() : fmt::format("{}/{}", first_.text(), length_);
}

std::string Endpoint::text() const {
  return address.family() == Family::kV4 ? fmt::format("{}:{}", address.text(), port)
                                         : fmt::format("[{}]:{}", address.text(), port);
}

}  // namespace ng
