// uv.lock, pylock.toml and poetry.lock.
#include <utility>

#include "formats/lock/entries.h"

namespace ng::lockfile {
namespace {

// Visits the tables under a key, whether they are written as a table, a list or [[headers]].
template <typename Visit>
void for_tables(const Value& parent, std::string_view key, const Visit& visit) {
  for (const Value& member : parent) {
    if (member.key != key) continue;
    if (member.kind != Value::Kind::kList) {
      visit(member);
    } else {
      for (const Value& item : member) visit(item);
    }
  }
}

// Visits each entry as soon as it is parsed, but none before the file's head has been checked.
template <typename Visit>
Tree read_entries(std::string_view text, std::string_view key, void (*check_head)(const Value&), const Visit& visit) {
  bool checked = false;
  Tree tree(text, Syntax::kToml, {key, [&](const Value& root, const Value& entry) {
                                    if (!std::exchange(checked, true)) check_head(root);
                                    visit(entry, false);
                                  }});
  check_head(tree.root());
  for_tables(tree.root(), key, [&](const Value& entry) { visit(entry, entry.end() == tree.root().end()); });
  return tree;
}

LockedPackage python_package(const Value& entry) {
  return {.name = std::string(required(entry, "name")), .version = std::string(entry["version"].text)};
}

std::string digest_in(const Value& file) {
  if (const Value& hash = file["hash"]) return hex_digest(hash.line, hash.text);
  const Value& hashes = file["hashes"];
  for (const std::string_view algorithm : kAlgorithms) {
    if (const Value& hash = hashes[algorithm]) return hex_digest(hash.line, algorithm, hash.text);
  }
  return "";
}

void add_uv(const Value& entry, Packages& out) {
  LockedPackage package = python_package(entry);
  const Value& source = table_at(entry, "source");
  if (!source) throw Fault(entry.line, "`source` is missing here");
  if (source["git"]) return add_git(out, entry.line, package.name, package.version, source["git"].text);
  const std::string_view direct = source["url"].text;
  if (!direct.empty()) package.source = Source::kUrl;
  const auto add_file = [&](const Value& file) {
    const std::string_view url = file["url"].text;
    if (is_http(url)) package.files.push_back({download_url(url), digest_in(file)});
  };
  const Value& sdist = entry["sdist"];
  const Value& wheels = entry["wheels"];
  package.files.reserve(1 + wheels.size());
  add_file(sdist);
  for (const Value& wheel : wheels) add_file(wheel);
  if (package.files.empty() && is_http(direct)) package.files.push_back({download_url(direct), digest_in(sdist)});
  if (!package.files.empty() || is_http(source["registry"].text)) out.add(entry.line, std::move(package));
}

// An entry may lack files, if none fits the locked platforms. For the last one, a cut is likelier.
void add_pylock(const Value& entry, bool is_last, Packages& out) {
  LockedPackage package = python_package(entry);
  if (const Value& vcs = entry["vcs"]) {
    if (required(vcs, "type") != "git") throw Fault(vcs.line, "only git is known", "name an archive of the package");
    if (!vcs["path"]) add_git(out, entry.line, package.name, package.version, required(vcs, "url"));
    return;
  }
  if (entry["archive"] || package.version.empty()) package.source = Source::kUrl;
  bool located = entry["directory"] || entry["wheels"];
  for (const std::string_view key : {"archive", "sdist", "wheels"}) {
    for_tables(entry, key, [&](const Value& file) {
      located = true;
      if (file["path"] && !file["url"]) return;
      // PDM may give only the file's name, and leave the rest to the index.
      const bool by_index = package.source == Source::kRegistry && file["name"] && !file["url"];
      const std::string_view url = by_index ? "" : required(file, "url");
      if (!by_index && !is_http(url)) return;
      package.indexed |= by_index;
      if (!file["hashes"]) {
        throw Fault(file.line, "`hashes` is missing here");
      }
      package.files.push_back({download_url(url), digest_in(file)});
    });
  }
  if (is_last && !located)
    throw Fault(entry.line, shown(package.name) + " has no files, so the file is cut short or damaged");
  if (!package.files.empty()) out.add(entry.line, std::move(package));
}

void add_poetry(const Value& entry, const Value& files, Packages& out) {
  LockedPackage package = python_package(entry);
  const Value& source = entry["source"];
  const std::string_view type = source["type"].text;
  if (type == "git") return add_git(out, entry.line, package.name, package.version, required(source, "url"));
  if (type == "directory" || type == "file") return;
  for (const Value& file : files) package.files.push_back({"", digest_in(file)});
  if (package.files.empty() || type == "url") package.files.resize(1);
  if (type == "url") package.files[0].url = download_url(required(source, "url"));
  package.source = type == "url" ? Source::kUrl : Source::kRegistry;
  package.indexed = type != "url";
  out.add(entry.line, std::move(package));
}

}  // namespace

void read_uv(std::string_view text, Packages& out) {
  Names names;
  std::vector<std::pair<uint32_t, std::string_view>> needed;  // lines, and names that had no entry yet
  const auto need = [&](const Value& list) {
    for (const Value& item : list) {
      const std::string_view name = item.kind == Value::Kind::kTable ? item["name"].text : item.text;
      if (!names.contains(name)) needed.emplace_back(item.line, name);
    }
  };
  const auto check_head = [](const Value& root) {
    format_version(root, "version", 1, 1);
    required(root, "requires-python");
    if (const Value& old = root["distribution"]) throw Fault(old.line, "[[distribution]] is from a uv before 0.3");
  };
  const Tree tree = read_entries(text, "package", check_head, [&](const Value& entry, bool) {
    add_uv(entry, out);
    names.insert(entry["name"].text);
    need(entry["dependencies"]);
    for (const Value& extra : entry["optional-dependencies"]) need(extra);
    for (const Value& group : entry["dev-dependencies"]) need(group);
  });
  need(tree.root()["manifest"]["members"]);
  for (const auto& [line, name] : needed) {
    if (!names.contains(name)) refuse_missing(line, name);
  }
}

void read_pylock(std::string_view text, Packages& out) {
  read_entries(
      text, "packages", [](const Value& root) { format_version(root, "lock-version", 1, 1); },
      [&](const Value& entry, bool is_last) { add_pylock(entry, is_last, out); });
}

void read_poetry(std::string_view text, Packages& out) {
  const Tree tree(text, Syntax::kToml);
  const Value& metadata = tree.root()["metadata"];
  if (!metadata["content-hash"]) {
    throw Fault((&tree.root())[tree.root().extent - 1].line, "the file is cut short: it does not end in [metadata]");
  }
  // Version 1 lists all packages' files at the end.
  const bool files_at_end = format_version(metadata, "lock-version", 1, 2) == 1;
  Index places;
  size_t values = 0;
  for (const Value& files : metadata["files"]) places[normal_name("pypi", files.key)] = &files;
  for_tables(tree.root(), "package", [&](const Value& entry) {
    if (!files_at_end || entry["files"]) return add_poetry(entry, entry["files"], out);
    const auto place = places.find(normal_name("pypi", required(entry, "name")));
    if (place == places.end()) refuse_missing(entry.line, "the list of files of " + std::string(entry["name"].text));
    if ((values += place->second->extent) > 4 * bound::kLockedFiles) {  // versions of one name share a list
      throw Fault(entry.line, "too many files", "is it the right file?");
    }
    add_poetry(entry, *place->second, out);
  });
}

}  // namespace ng::lockfile
