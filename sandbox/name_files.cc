#include "sandbox/name_files.h"

#include <absl/strings/ascii.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include <algorithm>

#include "common/error.h"
#include "common/host.h"
#include "common/limits.h"
#include "common/text.h"
#include "common/veth.h"
#include "io/file.h"

namespace ng {
namespace {

// Takes the next word off the line. Empty at its end.
std::string_view take_word(std::string_view& line) {
  const auto is_space = [](char c) { return c == ' ' || (c >= '\t' && c <= '\r'); };
  const auto* const first = std::ranges::find_if_not(line, is_space);
  const auto* const last = std::find_if(first, line.end(), is_space);
  line = {last, line.end()};
  return {first, last};
}

// Each line, up to its comment.
void for_each_line(std::string_view text, std::string_view comment, const auto& visit) {
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  while (!text.empty()) {
    std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    for (const char mark : comment) line = line.substr(0, line.find(mark));
    visit(line);
  }
}

std::vector<Name> domains_in(std::string_view line) {
  std::vector<Name> domains;
  for (auto word = take_word(line); !word.empty() && domains.size() < bound::kSearchDomains; word = take_word(line)) {
    if (auto domain = Name::parse(word)) domains.push_back(*std::move(domain));
  }
  return domains;
}

}  // namespace

std::string read_name_file(const char* path) {
  return is_regular_file(path) ? read_file(path, path == std::string_view(kHostsFile) ? bound::kHostsBytes : 1 << 20)
                               : "";
}

std::string stamp_of(const char* path) {
  struct stat status{};
  stat(path, &status);
  return fmt::format("{} {} {} {}.{}\n", status.st_dev, status.st_ino, status.st_size, status.st_ctim.tv_sec,
                     status.st_ctim.tv_nsec);
}

std::string index_hosts(std::string_view hosts) {
  struct Entry {
    std::string_view name;
    std::string_view address;
    std::string_view canonical;
  };
  const std::string text = lower(hosts);
  std::vector<Entry> entries;
  entries.reserve(std::ranges::count(text, '\n') + 1);
  for_each_line(text, "#", [&](std::string_view line) {
    const std::string_view address = take_word(line);
    if ((entries.empty() || address != entries.back().address) && !Address::parse(address)) return;
    std::string_view canonical;
    for (auto name = take_word(line); !name.empty(); name = take_word(line)) {
      if (name.ends_with('.')) name.remove_suffix(1);
      if (name.empty() || name.size() > 253 || std::ranges::any_of(name, absl::ascii_iscntrl)) continue;
      if (canonical.empty()) canonical = name;
      entries.push_back({name, address, canonical});
    }
  });
  // Every `run` waits for this, so a name's first bytes stand beside its place: most comparisons need no more.
  std::vector<std::pair<uint64_t, const Entry*>> order;
  for (const Entry& entry : entries) {
    uint64_t start = 0;
    for (size_t at = 0; at < 8; ++at)
      start = (start << 8U) | (at < entry.name.size() ? static_cast<uint8_t>(entry.name[at]) : 0U);
    order.emplace_back(start, &entry);
  }
  std::ranges::stable_sort(order, [](const auto& a, const auto& b) {
    return a.first != b.first ? a.first < b.first : a.second->name < b.second->name;
  });
  std::string index;
  index.reserve(text.size() + entries.size());
  for (size_t at = 0; at < order.size(); ++at) {
    const auto& [name, address, canonical] = *order[at].second;
    if (at >= bound::kAnswerAddresses && order[at - bound::kAnswerAddresses].second->name == name) continue;
    index.append(name).append(" ").append(address).append(" ").append(canonical == name ? "" : canonical) += '\n';
    if (index.size() > 2 * bound::kHostsBytes) throw Error("{} has too many names", kHostsFile);
  }
  return index;
}

std::vector<Name> reachable_names(std::string_view index) {
  std::vector<Name> names;
  std::string_view sink;  // a list that blocks advertisements has one address throughout
  for_each_line(index, "", [&](std::string_view line) {
    const std::string_view name = take_word(line);
    const std::string_view address = take_word(line);
    if (address == sink || names.size() == bound::kCopiedHosts) return;
    if (classify(*Address::parse(address)) == AddressClass::kForbidden) {
      sink = address;
    } else if (auto valid = Name::parse(name);
               valid && valid->text() == name && (names.empty() || names.back() != valid)) {
      names.push_back(*std::move(valid));
    }
  });
  return names;
}

std::string loopback_hosts(std::string_view hosts) {
  std::string kept;
  for_each_line(hosts, "#", [&](std::string_view line) {
    const std::string_view address = take_word(line);
    if (address == "127.0.0.1" || address == "::1") kept += fmt::format("{} {}\n", address, trim(line));
  });
  return kept;
}

HostsOrder hosts_order(std::string_view nsswitch) {
  HostsOrder order = HostsOrder::kFirst;
  for_each_line(nsswitch, "#", [&](std::string_view line) {
    const size_t colon = line.find(':');
    if (colon == std::string_view::npos || trim(line.substr(0, colon)) != "hosts") return;
    line.remove_prefix(colon + 1);
    order = HostsOrder::kUnused;
    bool after_dns = false;
    for (auto source = take_word(line); !source.empty() && order == HostsOrder::kUnused; source = take_word(line)) {
      // systemd-resolved reads the file too.
      if (source == "files" || source == "resolve") order = after_dns ? HostsOrder::kAfterDns : HostsOrder::kFirst;
      after_dns |= source == "dns";
    }
  });
  return order;
}

std::string SearchList::text() const {
  std::string lines;
  for (const Name& domain : domains) lines += " " + domain.text();
  if (domains.empty() && dotted_host) lines = " .";  // or glibc would search the domain of the machine's name
  if (!lines.empty()) lines = "search" + lines + "\n";
  for (const std::string& option : options) lines += "options " + option + "\n";
  return lines;
}

SearchList parse_search_list(std::string_view resolv_conf, std::string_view host_name) {
  const size_t dot = host_name.find('.');
  SearchList list{domains_in(dot == std::string_view::npos ? "" : host_name.substr(dot + 1))};
  list.dotted_host = dot != std::string_view::npos;
  for_each_line(resolv_conf, "#;", [&](std::string_view line) {
    const std::string_view key = take_word(line);
    if (trim(line).empty()) return;
    if (key == "search") list.domains = domains_in(line);
    if (key == "domain") list.domains = domains_in(take_word(line));
    for (auto option = take_word(line); key == "options" && !option.empty(); option = take_word(line)) {
      const bool ndots = option.starts_with("ndots:") && parse_number(option.substr(6));
      if (ndots || option == "no-tld-query" || option == "no-aaaa") list.options.emplace_back(option);
    }
  });
  return list;
}

SearchList host_search_list() try {
  utsname machine{};
  uname(&machine);
  SearchList list = parse_search_list(read_name_file(kResolvConf), machine.nodename);
  if (const char* own = getenv("LOCALDOMAIN")) list.domains = domains_in(own);
  return list;
} catch (const Error&) {
  return {};
}

std::string sandbox_resolv_conf() {
  return fmt::format("nameserver {}\noptions edns0\n{}", veth::gate_address(Family::kV4).text(),
                     host_search_list().text());
}

}  // namespace ng
