#include "formats/lock/registries.h"

#include <algorithm>

#include "common/error.h"
#include "common/text.h"
#include "formats/syntax.h"

namespace ng {

// The ports of the web are always held too, since another rule or a grant may open them.
LockedRegistry registry_at(const std::string& ecosystem, Target target, const std::string& root) {
  target.ports = target.ports | Ports::web();
  target.ports_written = true;
  LockedRegistry registry{ecosystem, std::move(target), root};
  std::vector<std::string_view> folders;
  if (ecosystem == "pypi") folders = {"/+simple", "/simple", "/pypi"};
  // Cargo does not ask for a config.json that it has kept, so its downloads are known without one.
  if (ecosystem == "cargo") folders = {"/api/v1/crates", "/v1/crates", "/crates", "/index", "/dl"};
  for (const std::string_view folder : folders) registry.bases.push_back(root + std::string(folder));
  registry.bases.push_back(root);
  return registry;
}

std::vector<LockedRegistry> take_registries(std::vector<Rule>& rules, const std::vector<std::string>& ecosystems) {
  std::vector<LockedRegistry> registries;
  for (Rule& rule : rules) {
    const auto is_its = [&](const std::string& ecosystem) { return rule.origin == "preset " + ecosystem; };
    const auto ecosystem = std::ranges::find_if(ecosystems, is_its);
    if (ecosystem == ecosystems.end()) continue;
    std::erase_if(*rule.requests, [](const auto& each) { return each.method() != "GET" && each.method() != "HEAD"; });
    const std::string pattern = text_of(rule.requests->front());  // "GET /root/**"
    const size_t start = pattern.find('/');
    for (const Target& target : rule.targets) {
      registries.push_back(registry_at(*ecosystem, target, pattern.substr(start, pattern.rfind('/') - start)));
    }
  }
  return registries;
}

std::string text_of(const LockedRegistry& registry) {
  return fmt::format("{} {} {}", registry.ecosystem, registry.target.text(), registry.root);
}

LockedRegistry parse_registry(std::string_view text) {
  const std::vector<std::string_view> words = split(text, ' ');
  if (words.size() != 3) throw Error("\"{}\" is not a locked registry", printable(text));
  return registry_at(std::string(words[0]), parse_target(words[1]), std::string(words[2]));
}

}  // namespace ng
