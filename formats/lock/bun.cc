#include "formats/lock/npm_entry.h"

namespace ng::lockfile {

// An entry is ["name@version", URL or "", {details}, integrity] for a registry, and otherwise
// ["name@location", {details}, …], which for a tarball may end in its integrity.
void read_bun(std::string_view text, Packages& out) {
  const Tree tree(text, Syntax::kJson);
  format_version(tree.root(), "lockfileVersion", 0, 3);
  for (const Value& entry : table_at(tree.root(), "packages")) {
    std::vector<std::string_view> texts;
    NpmEntry npm{.line = entry.line};
    for (const Value& item : entry) {
      if (item.kind == Value::Kind::kScalar) texts.push_back(item.text);
      npm.bundled |= item["bundled"].text == "true";
    }
    texts.resize(3);
    const auto [name, location] = split_npm_name(texts[0]);
    if (location.empty()) throw Fault(entry.line, "this entry does not start with NAME@VERSION");
    npm.name = name;
    if (starts_with_digit(location) && !location.ends_with(".tgz") && location.find('/') == kNotFound) {
      npm.version = location;
      npm.resolved = texts[1];
      npm.integrity = texts[2];
    } else {
      npm.resolved = location;
      npm.integrity = texts[1];
    }
    add_npm(out, npm);
  }
}

}  // namespace ng::lockfile
