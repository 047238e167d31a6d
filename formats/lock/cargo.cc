#include <fmt/format.h>

#include "formats/lock/entries.h"

namespace ng::lockfile {

// Versions 1 and 2 do not state their number, and version 1 has its checksums in [metadata].
void read_cargo(std::string_view text, Packages& out) {
  const Tree tree(text, Syntax::kToml);
  const Value& root = tree.root();
  if (root["version"]) format_version(root, "version", 1, 4);
  Index metadata;
  for (const Value& member : root["metadata"]) metadata[std::string(member.key)] = &member;
  Names names;
  for (const Value& entry : root) {
    if (entry.key != "package" && entry.key != "root") continue;
    const std::string_view name = required(entry, "name");
    const std::string_view version = required(entry, "version");
    const std::string_view source = entry["source"].text;
    names.insert(name);
    if (source.starts_with("git+")) add_git(out, entry.line, name, version, source);
    if (!starts_with_any(source, {"registry+", "sparse+"})) continue;
    const Value* checksum = &entry["checksum"];
    if (!*checksum) {
      const auto found = metadata.find(fmt::format("checksum {} {} ({})", name, version, source));
      if (found == metadata.end()) throw Fault(entry.line, "`checksum` is missing here");
      checksum = found->second;
    }
    out.add(entry.line, {std::string(name),
                         std::string(version),
                         Source::kRegistry,
                         true,
                         {{"", hex_digest(checksum->line, "sha256", checksum->text)}}});
  }
  if (names.empty()) throw Fault(1, "the file is cut short: it has no [[package]]");
  for (const Value& entry : root) {
    for (const Value& dependency : entry["dependencies"]) {
      const std::string_view name = before(dependency.text, " ");
      if (!names.contains(name)) refuse_missing(dependency.line, name);
    }
  }
}

}  // namespace ng::lockfile
