#include "firewall/pin_table.h"

#include <algorithm>

namespace ng {
namespace {

// What lapsed no later than the time returned must go, to keep the rest within their bounds.
Time forget_through(std::vector<Time> lapsed, Time now) {
  const Time by_age = now - bound::kLapsedFor;
  if (lapsed.size() <= bound::kLapsedPins) return by_age;
  const auto newest_to_go = lapsed.end() - bound::kLapsedPins - 1;
  std::nth_element(lapsed.begin(), newest_to_go, lapsed.end());
  return std::max(by_age, *newest_to_go);
}

}  // namespace

bool PinTable::pin(const Name& name, const Address& address, const Access& access, Pin pin, uint64_t limit, Time now) {
  const size_t list = std::ranges::find(lists_, access) - lists_.begin();
  if (list >= bound::kPortLists) return false;
  std::pair key(name, address);
  if (live_ >= limit) {
    const auto known = pins_.find(key);
    if (known == pins_.end() || !known->second.live) return false;
  }
  if (list == lists_.size()) lists_.push_back(access);

  const Time expiry = pin.expiry;
  Entry& entry = pins_[std::move(key)];
  if (!std::exchange(entry.live, true)) ++live_;
  entry.promised = entry.end();
  entry.expiry = entry.aliases == pin.aliases ? std::max(entry.expiry, expiry) : expiry;
  entry.aliases = std::move(pin.aliases);
  sweep_by(expiry);

  SmallVector<Element, 1>& elements = elements_[address];
  auto element = std::ranges::find(elements, list, &Element::list);
  const bool is_new = element == elements.end();
  if (is_new) element = elements.insert(element, {.list = list});
  if (expiry <= element->expiry) return true;
  element->expiry = expiry;
  element->holder = name;
  if (!std::exchange(element->unsent, true)) {
    changes_.push_back({is_new && now > forgotten_until_ ? Change::Kind::kAdd : Change::Kind::kExtend, list, address});
  }
  return true;
}

const PinTable::Pin* PinTable::find(const Name& name, const Address& address) const {
  const auto found = pins_.find(std::pair(name, address));
  return found == pins_.end() ? nullptr : &found->second;
}

const SmallVector<PinTable::Element, 1>& PinTable::elements(const Address& address) const {
  static const SmallVector<Element, 1> kNone;
  const auto found = elements_.find(address);
  return found == elements_.end() ? kNone : found->second;
}

void PinTable::for_each(const std::function<void(const Name&, const Address&, const Pin&)>& visit) const {
  for (const auto& [key, entry] : pins_) visit(key.first, key.second, entry);
}

void PinTable::sweep_by(Time time) { next_sweep_ = std::min(next_sweep_.value_or(time), time); }

void PinTable::sweep(Time now) {
  next_sweep_.reset();
  std::vector<Time> lapsed;
  for (auto& [key, entry] : pins_) {
    entry.live = entry.end() > now;
    if (!entry.live) lapsed.push_back(entry.end());
    sweep_by(entry.live ? entry.end() : entry.end() + bound::kLapsedFor);
  }
  live_ = pins_.size() - lapsed.size();
  const Time cutoff = forget_through(std::move(lapsed), now);
  absl::erase_if(pins_, [&](const auto& item) { return item.second.end() <= cutoff; });

  for (auto& [address, elements] : elements_) {
    for (Element& element : elements) {
      if (element.expiry <= cutoff) {
        if (element.steered) changes_.push_back({Change::Kind::kUnsteer, element.list, address});
        forgotten_until_ = std::max(forgotten_until_, element.expiry + bound::kKernelSlack + 1s);
      } else if (element.expiry > now) {
        sweep_by(element.expiry);
      } else if (!std::exchange(element.steered, true)) {
        changes_.push_back({Change::Kind::kSteer, element.list, address});
      }
    }
    const auto forgotten = std::ranges::remove_if(elements, [&](const Element& item) { return item.expiry <= cutoff; });
    elements.erase(forgotten.begin(), forgotten.end());
  }
  absl::erase_if(elements_, [](const auto& item) { return item.second.empty(); });
}

std::vector<PinTable::Change> PinTable::take_changes() {
  std::erase_if(changes_, [&](Change& change) {
    if (change.kind != Change::Kind::kAdd && change.kind != Change::Kind::kExtend) return false;
    const auto found = elements_.find(change.address);
    if (found == elements_.end()) return true;
    const auto element = std::ranges::find(found->second, change.list, &Element::list);
    if (element == found->second.end() || !std::exchange(element->unsent, false)) return true;
    change.expiry = element->expiry;
    return false;
  });
  return std::exchange(changes_, {});
}

std::vector<PinTable::Change> PinTable::take_everything(Time now) {
  changes_.clear();
  std::vector<Change> changes;
  for (auto& [address, elements] : elements_) {
    for (Element& element : elements) {
      element.unsent = false;
      element.steered = element.expiry <= now;
      changes.push_back(
          {element.steered ? Change::Kind::kSteer : Change::Kind::kAdd, element.list, address, element.expiry});
    }
  }
  return changes;
}

PinTable PinTable::revised(const std::function<Access(const Name&, const Address&, const Pin&)>& access,
                           Time now) const {
  PinTable next;
  for_each([&](const Name& name, const Address& address, const Pin& pin) {
    if (const Access left = access(name, address, pin); !left.empty())
      next.pin(name, address, left, pin, kUnlimited, now);
  });
  next.sweep(now);
  return next;
}

}  // namespace ng
