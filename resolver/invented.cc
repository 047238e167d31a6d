#include "resolver/invented.h"

#include "common/cursor.h"
#include "common/limits.h"

namespace ng {
namespace {

constexpr size_t kNumberedBytes = 4;

uint32_t last_word(const Address& address) {
  return Cursor(address.bytes().substr(address.bytes().size() - kNumberedBytes)).number(kNumberedBytes);
}

}  // namespace

InventedAddresses::InventedAddresses(std::vector<Prefix> chosen) : ranges_(std::move(chosen)) {
  const auto family_of = [](const Prefix& range) { return range.first().family(); };
  if (ranges_.empty()) ranges_.push_back(Prefix::parse("fd6e:6761:7465:1::/112"));
  if (std::ranges::count(ranges_, Family::kV4, family_of) == 0) ranges_.push_back(Prefix::parse("247.0.0.0/16"));
  std::ranges::sort(ranges_, {}, family_of);
}

Address InventedAddresses::numbered(uint32_t number, Family family) const {
  const Address& first = range(family).first();
  std::string bytes(first.bytes().substr(0, first.bytes().size() - kNumberedBytes));
  put_number(bytes, last_word(first) + number, kNumberedBytes);
  return *Address::from_bytes(bytes);
}

std::optional<Address> InventedAddresses::give(const Name& name, Family family) {
  const auto next = static_cast<uint32_t>(names_.size() + 1);
  const auto has_room = [&](Family each) { return !has(each) || range(each).contains(numbered(next, each)); };
  if (next <= bound::kInventedNames && std::ranges::all_of(kFamilies, has_room) &&
      numbers_.emplace(name, next).second) {
    names_.push_back(name);
  }
  return find(name, family);
}

std::optional<Address> InventedAddresses::find(const Name& name, Family family) const {
  const auto found = numbers_.find(name);
  return found == numbers_.end() || !has(family) ? std::nullopt : std::optional(numbered(found->second, family));
}

const Name* InventedAddresses::name_at(const Address& address) const {
  if (!has(address.family())) return nullptr;
  const uint32_t number = last_word(address) - last_word(range(address.family()).first());
  const bool is_given = number > 0 && number <= names_.size() && numbered(number, address.family()) == address;
  return is_given ? &names_[number - 1] : nullptr;
}

}  // namespace ng
