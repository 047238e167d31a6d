#include <fmt/format.h>

#include "formats/lock/npm_entry.h"

namespace ng::lockfile {
namespace {

using NameAndVersion = std::pair<std::string_view, std::string_view>;

class PnpmDocument {
 public:
  explicit PnpmDocument(const Value& root) : root_(root), major_(format_version(root, "lockfileVersion", 5, 9)) {}

  void read(Packages& out) {
    const Value& packages = table_at(root_, "packages");
    for (const Value& entry : packages) add(entry, out);
    refuse_missing_dependencies(root_);
    for (const Value& importer : table_at(root_, "importers")) refuse_missing_dependencies(importer);
    const Value& snapshots = major_ < 7 ? packages : table_at(root_, "snapshots");
    Names described;
    for (const Value& snapshot : snapshots) {
      refuse_missing_dependencies(snapshot);
      described.insert(before(snapshot.key, "("));
    }
    for (const Value& entry : packages) {
      if (!described.contains(before(entry.key, "(")))
        refuse_missing(entry.line, fmt::format("a snapshot of {}", entry.key));
    }
  }

 private:
  std::string_view without_peers(std::string_view version) const { return before(version, major_ == 5 ? "_" : "("); }

  // "/name/1.0.0_peers" in version 5, "/name@1.0.0(peers)" in 6, and in 9 "name@1.0.0",
  // "name@registry:1.0.0" or "name@URL".
  NameAndVersion parse_key(std::string_view key) const {
    if (key.starts_with('/')) key.remove_prefix(1);
    const size_t at = major_ == 5 ? key.rfind('/') : key.find('@', 1);
    if (at == kNotFound) return {key, {}};
    std::string_view version = without_peers(key.substr(at + 1));
    if (version.find('/') == kNotFound && !version.starts_with("file:")) version.remove_prefix(version.find(':') + 1);
    return {key.substr(0, at), starts_with_digit(version) ? version : ""};
  }

  void add(const Value& entry, Packages& out) {
    // pnpm accepts a variant with peers here too, and gives it the plain entry's resolution.
    if (major_ > 6 && entry.key.ends_with(')') && !entry["resolution"]) return;
    auto [name, version] = parse_key(entry.key);
    listed_.emplace(name, version);
    if (entry["name"]) name = entry["name"].text;
    if (version.empty() || entry["name"]) version = entry["version"].text;
    const Value& resolution = table_at(entry, "resolution");
    const std::string_view type = resolution["type"].text;
    if (type == "git") {
      add_git(out, entry.line, name, version, required(resolution, "repo"));
    } else if (type == "binary" || type == "variations") {  // a runtime, such as Node.js
      LockedPackage runtime{std::string(name), std::string(version), Source::kUrl};
      const auto add_archive = [&](const Value& archive) {
        runtime.files.push_back(npm_files(archive.line, required(archive, "url"), archive["integrity"].text).front());
      };
      if (type == "binary") add_archive(resolution);
      for (const Value& variant : resolution["variants"]) add_archive(variant["resolution"]);
      out.add(entry.line, std::move(runtime));
    } else if (type.empty()) {
      std::string_view tarball = resolution["tarball"].text;
      if (tarball.empty() && !resolution["integrity"]) throw Fault(entry.line, "this entry has no `resolution`");
      if (tarball.find(':') == kNotFound) tarball = {};  // relative to the registry
      add_npm(out, {resolution.line, name, version, tarball, resolution["integrity"].text, true});
    } else if (type != "directory") {
      throw Fault(resolution.line, "the type " + shown(type) + " is unknown",
                  "take it from a registry, a URL, git or a folder");
    }
  }

  void refuse_missing_dependencies(const Value& parent) const {
    for (const Value& group : parent) {
      if (group.key != "dependencies" && group.key != "devDependencies") continue;
      for (const Value& dependency : group) {
        const Value& reference = dependency.kind == Value::Kind::kTable ? dependency["version"] : dependency;
        if (reference.text.empty()) throw Fault(dependency.line, "this dependency has no version");
        const std::string_view version = without_peers(reference.text);
        if (!starts_with_digit(version) || version.find_first_of("@/:") != kNotFound) continue;
        if (listed_.contains({dependency.key, version})) continue;
        refuse_missing(dependency.line, fmt::format("{}@{}", dependency.key, version));
      }
    }
  }

  const Value& root_;
  uint64_t major_;
  absl::flat_hash_set<NameAndVersion> listed_;
};

}  // namespace

// A first document may lock pnpm itself and its plugins.
void read_pnpm(std::string_view text, Packages& out) {
  const Tree tree(text, Syntax::kYaml);
  if (tree.root().extent == 1) throw Fault(1, "`lockfileVersion` is missing here");
  for (const Value& document : tree.root()) PnpmDocument(document).read(out);
}

}  // namespace ng::lockfile
