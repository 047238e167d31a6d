#include "formats/import.h"

#include <algorithm>
#include <map>
#include <set>

#include "common/error.h"
#include "common/text.h"
#include "formats/policy_file.h"
#include "formats/spelling.h"
#include "formats/syntax.h"
#include "formats/text_file.h"
#include "formats/validate.h"
#include "formats/writer.h"
#include "policies/matcher.h"

namespace ng {
namespace {

using Fit = Imported::Fit;

constexpr auto kFormats = std::to_array<std::pair<std::string_view, decltype(&read_squid)>>({
    {"harden-runner", read_harden_runner},
    {"squid", read_squid},
    {"dnsmasq", read_dnsmasq},
    {"sandbox-runtime", read_sandbox_runtime},
    {"gh-aw-firewall", read_gh_aw_firewall},
    {"cilium", read_cilium},
    {"list", read_plain_list},
});

constexpr auto kExpressions = std::to_array<std::pair<std::string_view, std::string_view>>(
    {{"${{", "}}"}, {"{{", "}}"}, {"${", "}"}, {"$(", ")"}, {"{%", "%}"}, {"{#", "#}"}, {"<%", "%>"}});

// Leaves the entry's targets in their plain form, or none.
void settle(Imported& entry, const ImportOptions& options) {
  try {
    if (!entry.targets.empty() && has_expression(entry.text))
      throw Error("an expression that cannot be read; write what it stands for");
    for (std::string& text : entry.targets) {
      const Target target = parse_target(text);
      if (!entry.deny && target.kind == Target::Kind::kAddresses) validate_reachable(target.prefix);
      if (!entry.request.empty()) validate_rule({.targets = {target}, .requests = {{parse_pattern(entry.request)}}});
      text = target.text();
    }
  } catch (const Error& error) {
    entry.targets.clear();
    entry.mark(entry.deny ? Fit::kWider : Fit::kSkipped, error.what());
  }
  if (entry.fit == Fit::kWider && !options.allow_wider) {
    if (entry.deny) {
      throw Error(
          "{}:{}: the denial \"{}\" cannot be carried over ({}); remove it, or accept a wider policy with "
          "--allow-wider",
          options.path, entry.line, printable(entry.text), entry.note);
    }
    entry.mark(Fit::kSkipped, "--allow-wider takes it all the same");
  }
  if (entry.fit == Fit::kSkipped) entry.targets.clear();
}

// A rule with `requests` would narrow a host that another entry allows whole.
void drop_covered_paths(std::vector<Imported>& entries) {
  Policy whole{.rules = {Rule()}};
  for (const Imported& entry : entries) {
    if (entry.deny || !entry.request.empty()) continue;
    for (const std::string& text : entry.targets) whole.rules[0].targets.push_back(parse_target(text));
  }
  const Matcher matcher(std::move(whole));
  for (Imported& entry : entries) {
    if (entry.request.empty() || entry.targets.empty()) continue;
    const Target target = parse_target(entry.targets[0]);
    const auto name = target.kind == Target::Kind::kName ? target.name : Name::parse("a." + target.name.text());
    const auto open = [&](const Ports::Range& range) { return name && matcher.judge(*name, {range.first}).allowed(); };
    if (std::ranges::none_of(target.ports.ranges(), open)) continue;
    entry.mark(Fit::kSkipped, "another line allows the whole host").targets.clear();
  }
}

std::string phase_of(std::string_view group) {
  std::string phase = lower(group.substr(0, 128));
  std::ranges::replace_if(phase, [](unsigned char c) { return !std::isalnum(c) && c != '_'; }, '-');
  return phase.empty() ? "unnamed" : phase;
}

std::string policy_text(const std::vector<Imported>& entries, const ImportOptions& options) {
  std::map<std::string, std::string> groups;  // by phase
  for (const Imported& entry : entries) {
    if (!entry.deny && groups.emplace(phase_of(entry.group), entry.group).first->second != entry.group) {
      throw Error("{}:{}: two jobs would share the phase {}; import one at a time with --job", options.path, entry.line,
                  phase_of(entry.group));
    }
  }
  std::map<std::pair<std::string, std::string>, std::vector<Item>> rules;  // by phase and request
  std::vector<Item> deny;
  std::set<std::tuple<const void*, std::string>> written;
  for (const Imported& entry : entries) {
    for (const std::string& target : entry.targets) {
      auto& items = entry.deny ? deny : rules[{groups.size() > 1 ? phase_of(entry.group) : "", entry.request}];
      if (written.emplace(&items, target).second)
        items.push_back({target, entry.fit == Fit::kWider ? "WIDER: " + entry.note : ""});
    }
  }
  std::string text =
      toml_comment("Written by `namegate import --from " + lower(options.format) + "`.") + "version = 1\n";
  text += toml_list("allow", rules[{}]) + toml_list("deny", deny);
  for (const auto& [key, items] : rules) {
    const auto& [phase, request] = key;
    if (phase.empty() && request.empty()) continue;
    text += "\n[[rule]]\n";
    if (!phase.empty()) text += fmt::format("phases = [\"{0}\"]  # in force under --phase {0}\n", phase);
    if (!request.empty()) text += fmt::format("requests = [{}]\n", toml_string(text_of(parse_pattern(request))));
    text += toml_list("allow", items);
  }
  return text;
}

}  // namespace

Imported& Imported::mark(Fit other, std::string_view why) {
  fit = std::max(fit, other);
  note += fmt::format("{}{}", note.empty() ? "" : "; ", why);
  return *this;
}

bool has_expression(std::string_view text) {
  return text.find('$') != text.npos ||
         std::ranges::any_of(kExpressions, [&](const auto& marks) { return text.find(marks.first) != text.npos; });
}

bool looks_like_a_host(std::string_view word) {
  if (word.ends_with('.') || word.ends_with(':')) word.remove_suffix(1);
  const size_t last = word.find_last_of(".:");
  const bool abbreviated = last + 2 == word.size() && std::isalpha(static_cast<unsigned char>(word.back()));  // "e.g."
  return last != word.npos && word.find_first_of(" \t") == word.npos &&
         (!abbreviated || word.find_first_of(":/") != word.npos);
}

std::vector<std::string> words_of(std::string_view line, std::string_view separators) {
  std::vector<std::string> words;
  for (size_t at = line.find_first_not_of(separators); at != line.npos && line[at] != '#';) {
    size_t end = at;
    for (; end < line.size() && separators.find(line[end]) == line.npos; ++end) {
      for (const auto& [open, close] : kExpressions) {
        if (line.substr(end).starts_with(open)) end = std::min(line.find(close, end), line.size() - 1);
      }
    }
    words.emplace_back(line.substr(at, end - at));
    at = line.find_first_not_of(separators, end);
  }
  return words;
}

std::vector<std::string> import_formats() {
  std::vector<std::string> names;
  names.reserve(kFormats.size());
  for (const auto& [name, reader] : kFormats) names.emplace_back(name);
  return names;
}

Import import_allowlist(std::string_view bytes, const ImportOptions& options) {
  const std::string name = lower(options.format);
  const auto* format = std::ranges::find_if(kFormats, [&](const auto& each) { return each.first == name; });
  if (format == kFormats.end())
    throw Error("\"{}\" is not a format; {}", printable(name), suggestion(name, import_formats()));
  std::string text = decode_text(bytes);
  for (size_t at = 0; (at = text.find("\xc2\xa0", at)) != std::string::npos;) text.replace(at, 2, "  ");  // no-break
  Import result{format->second(text, options)};
  if (!options.group.empty()) {
    std::set<std::string> groups;
    for (const Imported& entry : result.entries) groups.insert(printable(entry.group));
    std::erase_if(result.entries, [&](const Imported& entry) { return entry.group != options.group; });
    if (result.entries.empty() && !groups.empty()) {
      throw Error("{} has no job \"{}\"; {}", options.path, options.group,
                  suggestion(options.group, {groups.begin(), groups.end()}));
    }
  }
  if (result.entries.empty()) {
    throw Error("{} holds no allowlist of the format {}; is it the right file, and the right --from?", options.path,
                name);
  }
  for (Imported& entry : result.entries) settle(entry, options);
  drop_covered_paths(result.entries);
  result.policy = policy_text(result.entries, options);
  read_policy({.path = "the imported policy", .text = result.policy});
  return result;
}

}  // namespace ng
