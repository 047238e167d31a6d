#include <algorithm>
#include <span>

#include "common/error.h"
#include "common/limits.h"
#include "common/text.h"
#include "formats/document.h"
#include "formats/import.h"

namespace ng {
namespace {

using Entries = std::vector<Imported>;

// One value stands for a list of one.
std::span<const Node> each_of(const Node& node) {
  if (node.kind == Node::Kind::kList) return node.children;
  return {&node, node.line == 0 || (node.text.empty() && node.children.empty()) ? 0U : 1U};
}

// Calls visit(node, job) for every member with this key, at any depth.
void find_key(const Node& node, std::string_view key, const std::string& job, const auto& visit) {
  for (const Node& child : node.children) {
    if (lower(trim(child.key)) == key) visit(child, job);
    find_key(child, key, node.key == "jobs" ? child.key : job, visit);
  }
}

// The port lists that a Cilium rule opens. Whatever else it asks for makes `shape` wider.
std::vector<std::string> cilium_ports(const Node& rule, Imported& shape) {
  using enum Imported::Fit;
  std::vector<std::string> lists;
  for (const Node& group : each_of(rule["toPorts"])) {
    for (const Node& member : group.children) {
      if (member.key != "ports" && !shape.deny)
        shape.mark(kWider, "its " + printable(member.key) + " are not carried over");
    }
    for (const Node& port : each_of(group["ports"])) {
      std::string range(trim(port["port"].text));
      if (range == "0") range = "1-65535";
      if (!port["endPort"].text.empty()) range += "-" + port["endPort"].text;
      const std::string protocol = lower(trim(port["protocol"].text));
      const bool any = protocol.empty() || protocol == "any";
      lists.push_back(fmt::format(":{}/{}", range, any ? "tcp" : protocol));
      if (any) lists.push_back(fmt::format(":{}/udp", range));
    }
  }
  if (rule["icmps"].line != 0 && !shape.deny) shape.mark(kSkipped, "ICMP does not pass");
  if (lists.empty() && !shape.deny) shape.mark(kNarrower, "ports 80 and 443 only");
  if (lists.empty()) lists.emplace_back();
  return lists;
}

void add_cilium_rule(const Node& rule, Imported shape, Entries& entries) {
  using enum Imported::Fit;
  const Imported plain = shape;
  const std::vector<std::string> ports = cilium_ports(rule, shape);
  const auto add = [&](const Node& node, const std::string& host) -> Imported& {
    if (entries.size() * ports.size() > bound::kDocumentValues) throw Error("the file has too many entries");
    Imported& entry = entries.emplace_back(shape);
    entry.line = node.line;
    entry.text = node.text;
    for (const std::string& list : ports)
      entry.targets.push_back((host.find(':') == host.npos ? host : "[" + host + "]") + list);
    return entry;
  };
  const size_t before = entries.size();
  for (const Node& selector : each_of(rule["toFQDNs"])) {
    for (const Node& match : selector.children) {
      const std::string host(trim(match.text));
      Imported& entry = add(match, host.starts_with("**.") ? host.substr(1) : host);
      if (host.starts_with("*.")) entry.mark(kWider, "its star is one label, and ours is any number");
    }
  }
  for (const Node& range : each_of(rule["toCIDR"])) add(range, range.text);
  for (const Node& set : each_of(rule["toCIDRSet"])) {
    add(set["cidr"].line ? set["cidr"] : set, set["cidr"].text);
    if (shape.deny) continue;
    for (const Node& hole : each_of(set["except"])) {
      entries.push_back(
          {.line = hole.line, .text = hole.text, .targets = {hole.text}, .deny = true, .group = shape.group});
      entries.back().mark(kNarrower, "an exception becomes a denial for the whole policy");
    }
  }
  for (const Node& member : rule.children) {
    const bool read = member.key == "toFQDNs" || member.key == "toCIDR" || member.key == "toCIDRSet";
    if (read || (member.key == "toPorts" && (entries.size() > before || rule.children.size() > 1))) continue;
    Imported& entry = entries.emplace_back(plain);
    entry.line = member.line;
    entry.text = member.key;
    const bool in_cluster = member.key == "toEndpoints" || member.key == "toServices";
    entry.mark(shape.deny && !in_cluster ? kWider : kSkipped,
               "it names no outside host; a rule for DNS allows lookups only");
  }
}

}  // namespace

std::vector<Imported> read_harden_runner(std::string_view text, const std::string& path) {
  Entries entries;
  const std::vector<std::string_view> lines = split(text, '\n');
  find_key(parse_yaml(text, path), "allowed-endpoints", "", [&](const Node& node, const std::string& job) {
    for (const Node& item : each_of(node)) {
      size_t line = item.line;
      for (const std::string_view row : split(item.text, '\n')) {
        for (const std::string& word : words_of(row)) {
          // A folded string has lost its lines, so the word is looked for a little way down.
          for (size_t next = line; next <= std::min(line + 8, lines.size()); ++next) {
            if (lines[next - 1].substr(0, 1024).find(word) == std::string_view::npos) continue;
            line = next;
            break;
          }
          const bool has_port = word.find(':') != std::string::npos;
          entries.push_back({.line = static_cast<int>(line),
                             .text = word,
                             .targets = {has_port ? word : word + ":443"},
                             .group = job});
        }
      }
    }
  });
  return entries;
}

std::vector<Imported> read_sandbox_runtime(std::string_view text, const std::string& path) {
  Entries entries;
  const Node root = parse_yaml(text, path);
  for (const bool deny : {false, true}) {
    find_key(root, deny ? "denieddomains" : "alloweddomains", "", [&](const Node& node, const std::string& /*job*/) {
      for (const Node& item : each_of(node)) {
        Imported& entry =
            entries.emplace_back(Imported{.line = item.line, .text = item.text, .targets = {item.text}, .deny = deny});
        if (!deny && item.text.find(':') == std::string::npos)
          entry.mark(Imported::Fit::kNarrower, "ports 80 and 443 only");
      }
    });
  }
  return entries;
}

std::vector<Imported> read_cilium(std::string_view text, const std::string& path) {
  Entries entries;
  const Node root = parse_yaml(text, path);
  for (const Node& document : root.children) {
    for (const Node& policy : each_of(document["items"].line ? document["items"] : document)) {
      const std::string& name = policy["metadata"]["name"].text;
      const std::string& space = policy["metadata"]["namespace"].text;
      const auto specs = each_of(policy["specs"].line ? policy["specs"] : policy["spec"]);
      for (size_t i = 0; i < specs.size(); ++i) {
        std::string group = space.empty() ? name : fmt::format("{}-{}", space, name);
        if (specs.size() > 1) group += fmt::format("-{}", i + 1);
        for (const Node& rule : each_of(specs[i]["egress"])) add_cilium_rule(rule, {.group = group}, entries);
        for (const Node& rule : each_of(specs[i]["egressDeny"]))
          add_cilium_rule(rule, {.deny = true, .group = group}, entries);
      }
    }
  }
  return entries;
}

}  // namespace ng
