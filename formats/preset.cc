#include "formats/preset.h"

#include <algorithm>

#include "common/error.h"
#include "common/text.h"
#include "formats/document.h"
#include "formats/spelling.h"
#include "formats/syntax.h"

namespace ng {
namespace {

struct PresetFile {
  std::string_view name;
  std::string_view text;
};

constexpr PresetFile kPresetFiles[] = {
#include "presets.inc"
};

std::vector<std::string> texts_in(const Node& list) {
  std::vector<std::string> texts;
  for (const Node& item : list.children) texts.push_back(item.text);
  return texts;
}

Rule preset_rule(const Preset& preset, const std::vector<std::string>& requests, const std::string& root = "") {
  Rule rule{.origin = "preset " + preset.name, .why = preset.why};
  for (std::string request : requests) {
    if (!rule.requests) rule.requests.emplace();
    rule.requests->push_back(parse_pattern(request.insert(request.find('/'), root)));
  }
  return rule;
}

Rule mirror_rule(const Preset& preset, std::string_view mirror) {
  const size_t scheme = mirror.find("://");
  const size_t slash = std::min(mirror.find('/', scheme == std::string_view::npos ? 0 : scheme + 3), mirror.size());
  const Target target = parse_target(mirror.substr(0, slash));
  if (target.kind == Target::Kind::kAddresses) {
    throw Error("the mirror {0} is an address, and request rules need a name; write {0} under `allow`", target.text());
  }
  std::string root(mirror.substr(slash));
  if (root.find('*') != std::string::npos) throw Error("a mirror's path cannot hold a star; write the part before it");
  root.erase(root.find_last_not_of('/') + 1);
  for (const std::string& segment : preset.index_segments) {
    if (root.ends_with("/" + segment)) root.resize(root.size() - segment.size() - 1);
  }
  Rule rule = preset_rule(preset, preset.mirror_requests, root);
  rule.targets = {target};
  return rule;
}

}  // namespace

std::vector<std::string> preset_names() {
  std::vector<std::string> names;
  for (const PresetFile& file : kPresetFiles) names.emplace_back(file.name);
  return names;
}

Preset find_preset(std::string_view name) {
  Preset preset{.name = lower(trim(name))};
  const auto* file = std::ranges::find(kPresetFiles, preset.name, &PresetFile::name);
  if (file == std::end(kPresetFiles)) {
    throw Error("\"{}\" is not a preset; {}", printable(name), suggestion(preset.name, preset_names()));
  }
  const Node root = parse_toml(file->text, preset.name);
  preset.why = root["why"].text;
  preset.date = root["date"].text;
  preset.risks = texts_in(root["risks"]);
  for (const Node& request : root["writes"]["requests"].children) preset.writes.push_back(parse_pattern(request.text));
  if (!preset.writes.empty())
    preset.risks.push_back(fmt::format("{}; {}", kAnyoneWrites, root["writes"]["claim"].text));
  preset.includes = texts_in(root["includes"]);
  preset.mirror_requests = texts_in(root["mirror"]["requests"]);
  preset.index_segments = texts_in(root["mirror"]["index_segments"]);
  for (const Node& table : root["rule"].children) {
    Rule& rule = preset.rules.emplace_back(preset_rule(preset, texts_in(table["requests"])));
    for (const Node& target : table["allow"].children) rule.targets.push_back(parse_target(target.text));
  }
  return preset;
}

std::vector<Rule> expand_preset(std::string_view use) {
  const size_t equals = use.find('=');
  Preset preset = find_preset(use.substr(0, equals));
  if (equals != std::string_view::npos) {
    if (preset.mirror_requests.empty()) throw Error("the preset {0} takes no mirror; write \"{0}\" alone", preset.name);
    return {mirror_rule(preset, trim(use.substr(equals + 1)))};
  }
  if (preset.rules.empty()) {
    throw Error(
        "the preset {0} has no built-in host; write \"{0}=HOST\", or let `namegate init` take the host from your {0} "
        "configuration",
        preset.name);
  }
  for (const std::string& name : preset.includes)
    std::ranges::move(expand_preset(name), std::back_inserter(preset.rules));
  return preset.rules;
}

}  // namespace ng
