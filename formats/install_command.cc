#include "formats/install_command.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "common/text.h"
#include "io/path.h"

namespace ng {
namespace {

struct Install {
  std::string_view names;
  std::string_view holding;
  std::string_view command;  // FILE stands for the lock file
};

// Cargo and Go build too, since what they only download is gone with an isolated sandbox's home folder.
constexpr Install kInstalls[] = {
    {"package-lock.json npm-shrinkwrap.json", "", "npm ci"},
    {"pnpm-lock.yaml", "", "pnpm install --frozen-lockfile"},
    {"yarn.lock", "__metadata:", "yarn install --immutable"},
    {"yarn.lock", "", "yarn install --frozen-lockfile"},
    {"bun.lock", "", "bun install --frozen-lockfile"},
    {"uv.lock", "", "uv sync --frozen"},
    {"poetry.lock", "", "poetry install"},
    {"pylock.toml pylock.*.toml", "", "uv pip sync FILE"},
    {"requirements*.txt", "--hash", "pip install --require-hashes -r FILE"},
    {"Cargo.lock", "", "cargo build --locked"},
    {"go.sum", "", "go build -mod=readonly ./..."},
};

}  // namespace

std::string frozen_install(const std::string& name, std::string_view text) {
  for (const Install& install : kInstalls) {
    if (is_one_of(install.names, name) && text.find(install.holding) != std::string_view::npos)
      return absl::StrReplaceAll(std::string(install.command), {{"FILE", shell_word(name)}});
  }
  return "";
}

std::string locked_command(const std::string& policy, const std::string& lock, const std::string& install) {
  const std::filesystem::path path = std::filesystem::path(lock).lexically_normal();
  const std::string folder = path.parent_path();
  std::error_code ignored;
  const bool as_given = folder.empty() || policy.starts_with('/');
  std::string command =
      fmt::format("namegate run --policy {} --isolate --lock {} -- {}",
                  shell_word(as_given ? policy : std::filesystem::relative("./" + policy, folder, ignored).string()),
                  shell_word(path.filename().string()), install);
  if (folder.empty()) return command;
  return fmt::format("(cd {} && {})", shell_word(folder.starts_with('-') ? "./" + folder : folder), command);
}

std::string shell_word(std::string_view text) {
  const auto is_plain = [](char c) { return absl::ascii_isalnum(c) || std::string_view("_-./@+").find(c) < 6; };
  if (std::ranges::all_of(text, is_plain)) return std::string(text);
  const std::string shown = printable(text, text.size());
  if (shown != text) return "$'" + absl::StrReplaceAll(shown, {{"'", "\\'"}}) + "'";
  return "'" + absl::StrReplaceAll(shown, {{"'", "'\\''"}}) + "'";
}

}  // namespace ng
