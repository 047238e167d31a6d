#include <algorithm>

#include "common/text.h"
#include "formats/lock/npm_entry.h"

namespace ng::lockfile {
namespace {

// The name that others know an entry by, and its range. The key is `a@^1, a@^1.2`, perhaps in quotes.
std::pair<std::string_view, std::string_view> first_pattern(const Value& entry) {
  std::string_view pattern = before(entry.key, ", ");
  if (pattern.starts_with('"')) pattern = before(pattern.substr(1), "\"");
  return split_npm_name(pattern);
}

// Entries are sorted, so a file that is cut short lacks the last names. Others may be missing, as workspaces are.
void refuse_missing_tail(const Value& root) {
  std::string_view last;
  for (const Value& entry : root) {
    if (entry.key == "__metadata") continue;
    for (std::string_view rest = entry.key; !rest.empty(); rest = after(rest, ", ")) {
      last = std::max(last, split_npm_name(before(rest, ", ").substr(rest.starts_with('"') ? 1 : 0)).first);
    }
  }
  for (const Value& entry : root) {
    for (const Value& dependency : entry["dependencies"]) {
      if (dependency.key > last) refuse_missing(dependency.line, dependency.key);
    }
  }
}

void add_yarn1(const Value& entry, Packages& out) {
  auto [name, range] = first_pattern(entry);
  if (range.starts_with("npm:")) name = split_npm_name(range.substr(4)).first;
  NpmEntry npm{entry.line, name, required(entry, "version"), entry["resolved"].text, entry["integrity"].text};
  if (npm.resolved.empty()) {
    if (starts_with_any(range, {"file:", "link:", ".", "/"})) return;
    if (npm.integrity.empty()) required(entry, "resolved");
    npm.indexed = true;
  }
  add_npm(out, npm);
}

// `resolution` is "name@npm:1.0.0::__archiveUrl=ENCODED", "name@patch:ENCODED#file::…", "name@URL" and so on.
// `checksum` is of Yarn's own archive, and not of the tarball.
void add_yarn2(const Value& entry, Packages& out) {
  std::string resolution(required(entry, "resolution"));
  const std::string_view link_type = required(entry, "linkType");  // the last field that all entries have
  if (link_type == "soft") return;
  if (link_type != "hard") throw Fault(entry["linkType"].line, "`linkType` is neither hard nor soft");
  for (size_t depth = 0; split_npm_name(resolution).second.starts_with("patch:"); ++depth) {
    if (depth == bound::kDocumentDepth) throw Fault(entry.line, "too many patches of patches");
    resolution = percent_decoded(before(after(resolution, "@patch:"), "#"));
  }
  const auto [name, reference] = split_npm_name(resolution);
  if (reference.empty()) throw Fault(entry.line, "`resolution` is not NAME@REFERENCE");
  if (!reference.starts_with("npm:")) return add_npm(out, {entry.line, name, entry["version"].text, reference});
  const std::string url = percent_decoded(before(after(reference, "__archiveUrl="), "&"));
  add_npm(out, {entry.line, name, before(reference.substr(4), "::"), url});
}

}  // namespace

void read_yarn(std::string_view text, Packages& out) {
  const size_t metadata = text.find("__metadata");
  if (metadata == kNotFound || metadata > text.find('@')) {
    const std::string_view version = before(after(text, "# yarn lockfile v"), "\n");
    if (!version.empty() && trim(version) != "1") {
      const auto line = std::count(text.begin(), version.begin(), '\n') + 1;
      throw Fault(line, "yarn lockfile v" + shown(version) + " is unknown",
                  "write the file with Yarn 1, or update namegate");
    }
    const Tree tree(text, Syntax::kYarn1);
    if (version.empty() && tree.root().extent == 1) throw Fault(1, "the file is cut short");
    for (const Value& entry : tree.root()) add_yarn1(entry, out);
    return refuse_missing_tail(tree.root());
  }
  const Tree tree(text, Syntax::kYaml);
  if (tree.root().extent == 1) throw Fault(1, "the file is cut short");
  for (const Value& root : tree.root()) {
    format_version(root["__metadata"], "version", 4, 10);
    bool has_project = false;
    uint32_t last_line = 1;
    for (const Value& entry : root) {
      if (entry.key != "__metadata") add_yarn2(entry, out);
      has_project |= entry["resolution"].text.ends_with("@workspace:.");
      last_line = entry.line;
    }
    refuse_missing_tail(root);
    if (!has_project) refuse_missing(last_line, "the project's own workspace");
  }
}

}  // namespace ng::lockfile
