#include "resolver/host_names.h"

#include <algorithm>

#include "common/text.h"

namespace ng {
namespace {

// The sorted lines, from the first that is not less than `key`.
std::string_view lines_from(std::string_view lines, std::string_view key) {
  size_t low = 0;
  for (size_t high = lines.size(); low < high;) {
    const size_t middle = low + ((high - low) / 2);
    const size_t start = lines.substr(0, middle).rfind('\n') + 1;
    if (lines.substr(start, key.size()) < key) {
      low = lines.find('\n', middle) + 1;
    } else {
      high = start;
    }
  }
  return lines.substr(low);
}

}  // namespace

std::optional<Answer> HostNames::find(const Question& question) const {
  if (question.record) return std::nullopt;
  const std::string key = question.name.text() + ' ';
  std::string_view rest = lines_from(hosts, key);
  if (!rest.starts_with(key)) return std::nullopt;
  Answer answer{.status = Answer::Status::kComplete, .ttl = bound::kHostsTtl, .from_hosts = true};
  for (; rest.starts_with(key); rest.remove_prefix(rest.find('\n') + 1)) {
    const auto words = split(rest.substr(0, rest.find('\n')), ' ');
    const auto address = Address::parse(words.at(1));
    if (!address || address->family() != question.family || std::ranges::count(answer.addresses, *address) > 0)
      continue;
    // It will be pinned to every address, so all the lines must agree on it.
    const Name canonical = Name::parse(words.at(2)).value_or(Name());
    answer.first_on_line = answer.addresses.empty() || canonical == answer.first_on_line ? canonical : Name();
    answer.addresses.push_back(*address);
  }
  return answer;
}

std::vector<Name> HostNames::expansions(const Name& name) const {
  std::vector<Name> names;
  for (const Name& domain : search) {
    if (auto longer = Name::parse(name.text() + '.' + domain.text())) names.push_back(*std::move(longer));
  }
  return names;
}

std::vector<Name> HostNames::stems(const Name& name) const {
  static const Name kCluster = *Name::parse("cluster.local");
  std::vector<Name> names;
  const auto add = [&](std::string_view stem) { names.push_back(*Name::parse(stem)); };
  const auto cut = [&](const Name& domain) {
    if (!name.is_below(domain)) return;
    std::string_view stem = name.text();
    stem.remove_suffix(domain.text().size() + 1);
    add(stem);
    // A pod searches NAMESPACE.svc.DOMAIN and svc.DOMAIN first.
    if (!stem.ends_with(".svc")) return;
    stem.remove_suffix(4);
    add(stem);
    if (const size_t dot = stem.rfind('.'); dot != std::string_view::npos) add(stem.substr(0, dot));
  };
  std::ranges::for_each(search, cut);
  cut(kCluster);
  return names;
}

}  // namespace ng
