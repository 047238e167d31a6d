#include "formats/lock/lock_file.h"

#include <fnmatch.h>

#include <algorithm>

#include "common/error.h"
#include "common/text.h"
#include "formats/lock/entries.h"

namespace ng {
namespace lockfile {
namespace {

struct Format {
  std::array<const char*, 2> names;       // as for fnmatch()
  std::array<std::string_view, 2> marks;  // a file of another name has this format if it holds both
  std::string_view ecosystem;
  std::string_view command;  // that writes it
  void (*read)(std::string_view, Packages&);
};

// By content, the first that fits.
constexpr Format kFormats[] = {
    {{"bun.lock"}, {"\"lockfileVersion\"", "\n  \"workspaces\": {"}, "npm", "bun install", read_bun},
    {{"package-lock.json", "npm-shrinkwrap.json"}, {"\"lockfileVersion\""}, "npm", "npm install", read_npm},
    {{"pnpm-lock.yaml"}, {"lockfileVersion:"}, "npm", "pnpm install", read_pnpm},
    {{"yarn.lock"}, {"# yarn lockfile v"}, "npm", "yarn install", read_yarn},
    {{}, {"__metadata:"}, "npm", "yarn install", read_yarn},
    {{"poetry.lock"}, {"[[package]]", "\npython-versions = "}, "pypi", "poetry lock", read_poetry},
    {{"pylock.toml", "pylock.*.toml"}, {"lock-version", "created-by"}, "pypi", "pip lock", read_pylock},
    {{"uv.lock"}, {"[[package]]", "\nrequires-python = "}, "pypi", "uv lock", read_uv},
    {{"Cargo.lock"}, {"[[package]]"}, "cargo", "cargo generate-lockfile", read_cargo},
    {{"go.sum", "go.work.sum"}, {" h1:"}, "go", "go mod tidy", read_go_sum},
    {{"requirements*.txt"}, {"--hash"}, "pypi", "pip-compile --generate-hashes", read_requirements},
};

const Format* format_named(std::string_view name) {
  const std::string file(name);
  for (const Format& format : kFormats) {
    for (const char* pattern : format.names) {
      if (pattern && fnmatch(pattern, file.c_str(), 0) == 0) return &format;
    }
  }
  return nullptr;
}

const Format* format_holding(std::string_view text) {
  for (const Format& format : kFormats) {
    if (text.find(format.marks[0]) != kNotFound && text.find(format.marks[1]) != kNotFound) return &format;
  }
  return nullptr;
}

// No format's grammar allows them, so they are sought only in a file that has a fault.
void refuse_merge_markers(std::string_view text, const std::string& path) {
  for (size_t number = 1; !text.empty(); ++number, text = after(text, "\n")) {
    if (!starts_with_any(text, {"<<<<<<<", "|||||||", "=======", ">>>>>>>"})) continue;
    throw Error(
        "{}:{}: this line is a merge marker; finish the merge, and let the package manager write the file again", path,
        number);
  }
}

}  // namespace
}  // namespace lockfile

LockFile read_lock_file(std::string_view bytes, const std::string& path) {
  const std::string_view name = std::string_view(path).substr(path.rfind('/') + 1);
  const std::string place = printable(path, 4096);
  if (bytes.size() > bound::kLockBytes) {
    throw Error("{} is larger than {}; is it the right file?", place, size_text(bound::kLockBytes));
  }
  if (name == "bun.lockb" || bytes.starts_with("#!/usr/bin/env bun\nbun-lockfile")) {
    throw Error(
        "{}: this is bun's binary lock file; write bun.lock with `bun install --save-text-lockfile --lockfile-only`",
        place);
  }
  std::string decoded;
  const std::string_view text = lockfile::as_text(bytes, decoded, place);
  const lockfile::Format* format = lockfile::format_named(name);
  if (!format) format = lockfile::format_holding(text);
  if (!format) {
    throw Error(
        "{}: this is no lock file that namegate knows; give package-lock.json, pnpm-lock.yaml, yarn.lock, bun.lock, "
        "uv.lock, pylock.toml, poetry.lock, requirements with hashes, Cargo.lock or go.sum",
        place);
  }
  try {
    if (trim(text).empty() && format->ecosystem != "go") throw lockfile::Fault(1, "the file is empty");
    lockfile::Packages packages;
    format->read(text, packages);
    return {path, std::string(format->ecosystem), packages.take()};
  } catch (const lockfile::Fault& fault) {
    lockfile::refuse_merge_markers(text, place);
    const std::string rewrite = fmt::format("restore the file, or write it again with `{}`", format->command);
    throw Error("{}:{}: {}; {}", place, fault.line, fault.cause, fault.fix.empty() ? rewrite : fault.fix);
  }
}

bool is_lock_file_name(std::string_view name) { return lockfile::format_named(name) != nullptr; }

std::string normal_name(std::string_view ecosystem, std::string_view name) {
  if (ecosystem == "cargo") return lower(name);
  if (ecosystem != "pypi") return std::string(name);
  std::string normal;
  for (const char c : lower(name)) {
    if (c != '-' && c != '_' && c != '.') {
      normal += c;
    } else if (!normal.ends_with('-')) {
      normal += '-';
    }
  }
  return normal;
}

}  // namespace ng
