#include <algorithm>
#include <span>

#include "common/error.h"
#include "common/limits.h"
#include "common/text.h"
#include "formats/document.h"
#include "formats/import.h"
#include "io/path.h"

namespace ng {
namespace {

using Entries = std::vector<Imported>;

// One value stands for a list of one.
std::span<const Node> each_of(const Node& node) {
  if (node.kind == Node::Kind::kList) return node.children;
  return {&node, node.line == 0 || (node.text.empty() && node.children.empty()) ? 0U : 1U};
}

// To YAML, a template's {{ name }} is a table.
std::string scalar_of(const Node& node) {
  return node.kind == Node::Kind::kTable ? "{{ ... }}" : std::string(trim(node.text));
}

void skip_other_members(const Node& table, std::string_view read, Entries& entries) {
  for (const Node& member : table.children) {
    if (is_one_of(read, lower(trim(member.key)))) continue;
    entries.push_back({.line = member.line, .text = member.key});
    entries.back().mark(Imported::Fit::kSkipped, "not a list of hosts");
  }
}

// Calls visit(node, job) for every member with this key, at any depth.
void find_key(const Node& node, std::string_view key, const std::string& job, const auto& visit) {
  for (const Node& child : node.children) {
    if (lower(trim(child.key)) == key) visit(child, job);
    find_key(child, key, node.key == "jobs" ? child.key : job, visit);
  }
}

// Finds the words of a folded string in the file again, since folding loses their lines and the ends of comments.
struct Place {
  size_t line = 1;
  size_t column = 0;

  // Whether the word follows a # on its line.
  bool move_to(const std::string& word, const std::vector<std::string_view>& lines) {
    for (size_t next = line; next <= std::min(line + 8, lines.size()); ++next) {
      const std::string_view row = lines[next - 1].substr(0, 4096);
      const size_t at = row.find(word, next == line ? column : 0);
      if (at == std::string_view::npos) continue;
      *this = {next, at + word.size()};
      return row.find('#') < at;
    }
    return false;
  }
};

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
    entry.text = scalar_of(node);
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
    if (set["cidr"].line == 0) {
      add(set, "").text = set.children.empty() ? set.text : set.children[0].key;
    } else {
      add(set["cidr"], set["cidr"].text);
    }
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

std::vector<Imported> read_harden_runner(std::string_view text, const ImportOptions& options) {
  using enum Imported::Fit;
  Entries entries;
  const std::vector<std::string_view> lines = split(text, '\n');
  const Node root = parse_yaml(text, options.path);
  for (const bool deny : {false, true}) {
    find_key(root, deny ? "denied-endpoints" : "allowed-endpoints", "", [&](const Node& node, const std::string& job) {
      for (const Node& item : each_of(node)) {
        Place place{.line = static_cast<size_t>(item.line)};
        std::string value = scalar_of(item);
        std::ranges::replace(value, '#', ' ');
        for (const std::string& word : words_of(value, " \t\n")) {
          const bool in_comment = place.move_to(word, lines);
          const bool is_text = !has_expression(word) && !looks_like_a_host(word);
          if (in_comment && is_text) continue;
          const bool is_whole = deny || word.find(':') != std::string::npos;
          Imported& entry =
              entries.emplace_back(Imported{.line = static_cast<int>(place.line), .text = word, .group = job});
          if (in_comment || is_text) {
            entry.mark(kSkipped, in_comment ? "it is in a comment" : "text, not a host");
            continue;
          }
          entry.targets = {is_whole ? word : word + ":443"};
          entry.deny = deny;
        }
      }
    });
  }
  find_key(root, "steps", "", [&](const Node& steps, const std::string& job) {
    for (const Node& step : steps.children) {
      const Node& stored = step["with"]["policy"];
      if (stored.line == 0 || !step["uses"].text.starts_with("step-security/harden-runner")) continue;
      entries.push_back({.line = stored.line, .text = "policy: " + stored.text, .group = job});
      entries.back().mark(kSkipped, "its endpoints are in StepSecurity's policy store; save them to a file");
    }
  });
  return entries;
}

std::vector<Imported> read_gh_aw_settings(std::string_view text, const ImportOptions& options) {
  using enum Imported::Fit;
  // Below a workflow's front matter is Markdown.
  if (trim(text).starts_with("---")) text = text.substr(0, text.find("\n---", text.find("---")));
  const Node documents = parse_yaml(text, options.path);
  if (documents.children.empty() || documents.children[0]["network"].line == 0) {
    throw Error("{} has no `network` key; give a workflow's .md file that has one, awf's settings, or a list of names",
                options.path);
  }
  const Node& root = documents.children[0];
  const Node& network = root["network"];
  const bool by_url = text.find("allow-urls") != text.npos || text.find("allowUrls") != text.npos;
  Entries entries;
  const auto add = [&](const Node& list, bool deny) {
    for (const Node& item : each_of(list)) {
      Imported& entry = entries.emplace_back(with_subdomains(item.line, scalar_of(item), deny));
      if (!has_expression(entry.text) && !looks_like_a_host(entry.text)) {
        entry.targets.clear();
        entry.mark(deny ? kWider : kSkipped, "not a host; for one of gh-aw's sets of hosts, see `namegate presets`");
      } else if (by_url && !deny) {
        entry.mark(kWider, "the file's list of URLs is not carried over");
      } else if (!deny && entry.text.find("*.") != std::string::npos) {
        entry.mark(kNarrower, "the names below, without the name itself");
      }
    }
  };
  if (network.kind != Node::Kind::kTable) {
    add(network, false);
  } else {
    for (const char* key : {"allowed", "allowDomains"}) add(network[key], false);
    for (const char* key : {"blocked", "blockDomains"}) add(network[key], true);
    skip_other_members(network, "allowed allowdomains blocked blockdomains", entries);
  }
  for (const Node& item : each_of(root["imports"])) {
    entries.push_back({.line = item.line, .text = "imports: " + item.text});
    entries.back().mark(kSkipped, "it may add hosts; import that file too");
  }
  return entries;
}

std::vector<Imported> read_sandbox_runtime(std::string_view text, const ImportOptions& options) {
  using enum Imported::Fit;
  Entries entries;
  const Node root = parse_yaml(text, options.path);
  const auto add = [&](const Node& item, const std::string& host, bool deny) -> Imported& {
    Imported& entry =
        entries.emplace_back(Imported{.line = item.line, .text = scalar_of(item), .targets = {host}, .deny = deny});
    return !deny && host.find(':') == std::string::npos ? entry.mark(kNarrower, "ports 80 and 443 only") : entry;
  };
  for (const bool deny : {false, true}) {
    find_key(root, deny ? "denieddomains" : "alloweddomains", "", [&](const Node& node, const std::string& /*job*/) {
      for (const Node& item : each_of(node)) add(item, item.text, deny);
    });
  }
  // Claude Code gives its sandbox the domains of these rules too.
  find_key(root, "permissions", "", [&](const Node& permissions, const std::string& /*job*/) {
    for (const std::string list : {"allow", "ask", "deny"}) {
      for (const Node& item : each_of(permissions[list])) {
        const std::string rule = lower(trim(item.text));
        const size_t host = rule.find(':') + 1;
        if (is_one_of("webfetch(domain:*)", rule)) {
          Imported& entry = add(item, rule.substr(host, rule.size() - host - 1), list != "allow");
          if (list == "ask") entry.mark(kNarrower, "nobody is asked, so it is denied");
        } else if (rule.starts_with("webfetch") || rule.starts_with("websearch")) {
          entries.push_back({.line = item.line, .text = item.text});
          entries.back().mark(kSkipped, "it is about a tool, and names no domain");
        }
      }
    }
  });
  find_key(root, "network", "", [&](const Node& network, const std::string& /*job*/) {
    skip_other_members(network, "alloweddomains denieddomains", entries);
  });
  return entries;
}

std::vector<Imported> read_cilium(std::string_view text, const ImportOptions& options) {
  Entries entries;
  const Node root = parse_yaml(text, options.path);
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
