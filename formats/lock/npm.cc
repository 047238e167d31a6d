// package-lock.json and npm-shrinkwrap.json.
#include <tuple>

#include "formats/lock/npm_entry.h"

namespace ng::lockfile {
namespace {

constexpr std::string_view kModules = "node_modules/";

NpmEntry npm_entry_of(const Value& entry, std::string_view name) {
  if (entry.kind != Value::Kind::kTable) throw Fault(entry.line, "this entry is not a table");
  const std::string_view resolved = entry["resolved"].text;
  return {entry.line, name, entry["version"].text, resolved == "false" ? "" : resolved, entry["integrity"].text};
}

// Version 1, in which `version` also holds aliases, URLs and paths.
void read_npm_dependencies(const Value& parent, Packages& out) {
  for (const Value& entry : table_at(parent, "dependencies")) {
    NpmEntry npm = npm_entry_of(entry, entry.key);
    if (npm.version.starts_with("npm:")) {
      std::tie(npm.name, npm.version) = split_npm_name(npm.version.substr(4));
      out.add_alias(entry.line, entry.key);
    } else if (npm.version.find(':') != kNotFound) {
      npm.resolved = std::exchange(npm.version, {});
    }
    npm.indexed = true;
    npm.bundled = entry["bundled"].text == "true";
    if (!npm.version.empty() || !npm.resolved.empty() || !entry["optional"]) add_npm(out, npm);
    read_npm_dependencies(entry, out);
  }
}

void read_npm_packages(const Value& packages, Packages& out) {
  Names bundled_by_project;  // which are fetched as any others, with all below them
  for (const Value& entry : packages) {
    const size_t last = entry.key.rfind(kModules);
    if (last == kNotFound || entry["link"].text == "true") continue;
    const std::string_view real_name = entry["name"].text;
    NpmEntry npm = npm_entry_of(entry, real_name.empty() ? entry.key.substr(last + kModules.size()) : real_name);
    // npm writes such an entry for a package that it chose not to install.
    if (npm.version.empty() && npm.resolved.empty() && (entry["optional"] || entry["peer"] || entry["extraneous"])) {
      continue;
    }
    if (entry["inBundle"].text == "true") {
      if (last == 0) bundled_by_project.insert(entry.key);
      npm.bundled = !bundled_by_project.contains(before(entry.key, "/node_modules/"));
    }
    npm.indexed = npm.resolved.empty() && !npm.bundled;
    add_npm(out, npm);
  }
}

}  // namespace

void read_npm(std::string_view text, Packages& out) {
  const Tree tree(text, Syntax::kJson);
  const Value& root = tree.root();
  if (format_version(root, "lockfileVersion", 1, 3) > 1 && root["packages"]) {
    read_npm_packages(table_at(root, "packages"), out);
  } else {
    read_npm_dependencies(root, out);
  }
}

}  // namespace ng::lockfile
