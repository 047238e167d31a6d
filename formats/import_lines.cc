#include <algorithm>
#include <set>

#include "common/error.h"
#include "common/text.h"
#include "formats/import.h"
#include "formats/spelling.h"
#include "io/path.h"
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

// Markdown with front matter, YAML or JSON.
bool is_structured(std::string_view text) {
  const auto starts_one = [](std::string_view line) {
    return line.starts_with("network:") || line.starts_with("on:") || line.starts_with("jobs:");
  };
  const std::string start(trim(text).substr(0, 4));
  return is_one_of("--- ---[!-] { {[!{%#]*", start) || std::ranges::any_of(split(text, '\n'), starts_one);
}

}  // namespace

Imported with_subdomains(int line, const std::string& word, bool deny) {
  Imported entry{.line = line, .text = word, .targets = {word}, .deny = deny};
  const size_t host = word.find("://") == std::string::npos ? 0 : word.find("://") + 3;
  const std::string bare = word.substr(host, word.find_first_of(":/", host) - host);
  if (bare.find('*') == std::string::npos && !Address::parse(bare))
    entry.targets.push_back(std::string(word).insert(host, "*."));
  if (deny && bare.starts_with("*.")) entry.targets.push_back(std::string(word).erase(host, 2));
  return entry;
}

std::vector<Imported> read_plain_list(std::string_view text, const ImportOptions& /*options*/) {
  std::vector<Imported> entries;
  bool denying = false;
  int number = 0;
  for (const std::string_view line : split(text, '\n')) {
    ++number;
    if (trim(line).starts_with(';')) continue;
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
             (word != "*" && !has_expression(word) && !looks_like_a_host(word));
    };
    if (std::ranges::any_of(words, is_prose)) {
      entries.push_back({.line = number, .text = std::string(trim(line))});
      entries.back().mark(Imported::Fit::kSkipped, "a heading or other text, not hosts alone");
      const auto has = [&](std::string_view patterns) {
        return std::ranges::any_of(words, [&](const std::string& word) { return is_one_of(patterns, lower(word)); });
      };
      if (has("*: [[]*")) denying = has("deny* denied* disallow* block block: blocked* blocklist* blacklist*");
      continue;
    }
    for (const std::string& word : words) {
      entries.push_back(list_entry(number, word));
      if (denying) entries.back().mark(Imported::Fit::kSkipped, "its heading speaks of denying");
    }
  }
  return entries;
}

std::vector<Imported> read_gh_aw_firewall(std::string_view text, const ImportOptions& options) {
  if (is_structured(text)) return read_gh_aw_settings(text, options);
  std::vector<Imported> entries;
  int number = 0;
  for (const std::string_view line : split(text, '\n')) {
    ++number;
    std::vector<std::string> words;
    for (const std::string& part : words_of(line.substr(0, line.find('#')), ",")) {
      if (!trim(part).empty()) words.emplace_back(trim(part));
    }
    // A lone word, such as localhost, spoils only itself; a sentence spoils its line.
    const bool is_sentence = std::ranges::any_of(words, [](const std::string& word) {
      return !has_expression(word) && word.find_first_of(" \t") != std::string::npos;
    });
    if (is_sentence) words = {std::string(trim(line))};
    for (const std::string& word : words) {
      Imported& entry = entries.emplace_back(with_subdomains(number, word, false));
      if (!has_expression(word) && !looks_like_a_host(word)) entry.mark(Imported::Fit::kSkipped, "text, not a host");
    }
  }
  return entries;
}

std::vector<Imported> read_dnsmasq(std::string_view text, const ImportOptions& /*options*/) {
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
      const bool includes = key == "conf-file" || key == "conf-dir" || key == "servers-file";
      entries.emplace_back(Imported{.line = number, .text = setting})
          .mark(kSkipped, includes ? "included files are not read; paste their lines in" : "not a rule for a domain");
      continue;
    }
    if (has_expression(setting.substr(0, setting.rfind('/')))) {
      entries.push_back({.line = number, .text = setting, .targets = {setting}, .deny = blocks});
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
