#include <algorithm>
#include <set>

#include "common/error.h"
#include "common/text.h"
#include "formats/import.h"
#include "formats/spelling.h"
#include "policies/target.h"

namespace ng {
namespace {

constexpr std::string_view kWebOnly = "ports 80 and 443 only";

// "https://a.test/org/*" is the target "https://a.test" and the requests "* /org/**".
Imported list_entry(int line, std::string word) {
  using enum Imported::Fit;
  Imported entry{.line = line, .text = word};
  const size_t scheme = word.find("://");
  const size_t host = scheme == std::string::npos ? 0 : scheme + 3;
  const size_t slash = std::min(word.find_first_of("/?#", host), word.size());
  const std::string tail = lower(word.substr(slash));
  const bool range = scheme == std::string::npos && (word.starts_with('[') || Address::parse(word.substr(0, slash)));
  const bool protocol = word.find(':', host) < slash && (tail == "/udp" || tail == "/tcp");
  if (!range && !protocol) {
    std::string path = word.substr(slash, word.find('#', slash) - slash);
    word.resize(slash);
    if (const size_t query = path.find('?'); query != std::string::npos) {
      entry.mark(kWider, "a rule cannot ask for a query");
      path.resize(query);
    }
    if (path.ends_with("/*")) path += '*';
    if (path.ends_with('/')) path += "**";
    if (!path.empty() && path != "/**") entry.request = "* " + path;
  }
  if (word.starts_with('.')) {
    word.insert(0, "*");
    entry.mark(kNarrower, "a leading dot is read as the names below, without the name itself");
  }
  entry.targets = {word};
  return entry;
}

}  // namespace

std::vector<Imported> read_plain_list(std::string_view text, const std::string& /*path*/) {
  std::vector<Imported> entries;
  int number = 0;
  for (const std::string_view line : split(text, '\n')) {
    ++number;
    std::vector<std::string> words;
    for (const std::string& word : words_of(line, " \t,;\"'`|")) {
      const bool more_ports = !words.empty() && words.back().find(':') != std::string::npos &&
                              std::isdigit(static_cast<unsigned char>(word[0])) && word.find('.') == std::string::npos;
      if (more_ports) {
        words.back() += "," + word;
      } else if (!words.empty() || (word != "-" && (word != "*" || trim(line) == "*") && word != "\xe2\x80\xa2")) {
        words.push_back(word);
      }
    }
    const auto is_prose = [](const std::string& word) {
      return word == "0.0.0.0" || word == "127.0.0.1" ||
             (word != "*" && word.substr(0, word.size() - 1).find_first_of(".:") == std::string::npos);
    };
    if (std::ranges::any_of(words, is_prose)) {
      entries.push_back({.line = number, .text = std::string(trim(line))});
      entries.back().mark(Imported::Fit::kSkipped, "a heading or other text, not hosts alone");
      continue;
    }
    for (const std::string& word : words) entries.push_back(list_entry(number, word));
  }
  return entries;
}

std::vector<Imported> read_gh_aw_firewall(std::string_view text, const std::string& /*path*/) {
  std::vector<Imported> entries;
  int number = 0;
  for (const std::string_view line : split(text, '\n')) {
    ++number;
    for (const std::string_view part : split(line.substr(0, line.find('#')), ',')) {
      const std::string word(trim(part));
      if (word.empty()) continue;
      Imported& entry = entries.emplace_back(Imported{.line = number, .text = word, .targets = {word}});
      const size_t host = word.find("://") == std::string::npos ? 0 : word.find("://") + 3;
      const std::string bare = word.substr(host, word.find_first_of(":/", host) - host);
      if (bare.find('*') == std::string::npos && !Address::parse(bare))
        entry.targets.push_back(std::string(word).insert(host, "*."));
    }
  }
  return entries;
}

std::vector<Imported> read_dnsmasq(std::string_view text, const std::string& /*path*/) {
  using enum Imported::Fit;
  std::vector<Imported> entries;
  std::set<std::string> forwarded;
  int number = 0;
  for (const std::string_view line : split(text, '\n')) {
    ++number;
    const std::string setting = lower(join(words_of(line), ""));
    if (setting.empty()) continue;
    const std::string key = setting.substr(0, setting.find('='));
    const std::vector<std::string_view> parts = split(setting, '/');
    const bool forwards = (key == "server" || key == "ipset" || key == "nftset") && !parts.back().empty();
    const bool blocks = !forwards && (key == "server" || key == "local" || key == "address");
    if ((!forwards && !blocks) || parts.size() < 3) {
      entries.emplace_back(Imported{.line = number, .text = setting}).mark(kSkipped, "not a rule for a domain");
      continue;
    }
    for (size_t i = 1; i + 1 < parts.size(); ++i) {
      std::string domain(parts[i].substr(parts[i].starts_with('.') ? 1 : 0));
      Imported& entry =
          entries.emplace_back(Imported{.line = number, .text = fmt::format("{}=/{}/", key, parts[i]), .deny = blocks});
      if (domain == "#" || domain.empty()) {
        entry.mark(kSkipped, blocks ? "refusing all else is what namegate does anyway" : "it is for any name");
        continue;
      }
      if (domain.ends_with('.')) domain.pop_back();
      entry.targets = {domain};
      if (!domain.starts_with('*')) entry.targets.push_back("*." + domain);
      if (forwards) entry.mark(kNarrower, kWebOnly);
      if (forwards) forwarded.insert(domain.starts_with("*.") ? domain.substr(2) : domain);
    }
  }
  // There the longest domain wins and here `deny` does, so a denial is kept only inside something allowed.
  for (Imported& entry : entries) {
    const auto name = entry.deny && !entry.targets.empty()
                          ? Name::parse(entry.targets.back().substr(std::min<size_t>(2, entry.targets.back().size())))
                          : std::nullopt;
    if (!name || !entry.targets.back().starts_with("*.")) continue;
    const std::string dotted = "." + name->text();
    bool inside = false;
    for (size_t dot = 0; dot != std::string::npos; dot = dotted.find('.', dot + 1))
      inside |= forwarded.contains(dotted.substr(dot + 1));
    if (!inside) entry.mark(kSkipped, "nothing allows it anyway");
  }
  return entries;
}

}  // namespace ng
